package netstack

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/miekg/dns"
)

const (
	cachedAnswers = 4096
	maxCacheTTL   = time.Hour
	negativeTTL   = 5 * time.Second
	// otherFamilyWait is how long one family's addresses wait for the other's,
	// since some resolvers never answer AAAA questions.
	otherFamilyWait = 100 * time.Millisecond
)

// Families says which addresses of a name are used, if it has both kinds.
type Families string

// The choices of Families.
const (
	AnyFamily  Families = "" // each that the stack has an address in
	PreferIPv4 Families = "ipv4"
	PreferIPv6 Families = "ipv6"
)

func (f Families) prefers(addr netip.Addr) bool {
	return f == AnyFamily || addr.Is4() == (f == PreferIPv4)
}

// pick returns the preferred addresses or, with none, the others; IPv4 first.
func (f Families) pick(addrs []netip.Addr) []netip.Addr {
	if slices.ContainsFunc(addrs, f.prefers) {
		addrs = slices.DeleteFunc(addrs, func(addr netip.Addr) bool { return !f.prefers(addr) })
	}
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return addrs
}

var errNoResolver = errors.New("the tunnel has no DNS server: add a DNS line to its file, or pass --dns ADDR (--dns host allows the host's resolver)")

// LookupHost returns the addresses of name in the families that the stack has,
// IPv4 first. It asks the resolvers of Config.DNS, through the stack, and
// remembers their answers for their TTL.
func (s *Stack) LookupHost(ctx context.Context, name string) ([]netip.Addr, error) {
	config := s.config.Load()
	if len(config.DNS) == 0 {
		return config.lookupOnHost(ctx, name)
	}
	for _, candidate := range config.candidates(name) {
		if addrs, err := s.resolver.lookup(ctx, config, candidate); err != nil || len(addrs) > 0 {
			return addrs, err
		}
	}
	return nil, &net.DNSError{Name: name, Err: "no such host", IsNotFound: true}
}

func (c *Config) lookupOnHost(ctx context.Context, name string) ([]netip.Addr, error) {
	if !c.HostDNS {
		return nil, errNoResolver
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	for i := range addrs {
		addrs[i] = addrs[i].Unmap()
	}
	return c.Resolve.pick(addrs), err
}

// candidates orders the names to try as resolv.conf does with ndots:1.
func (c *Config) candidates(name string) []string {
	absolute := dns.CanonicalName(name)
	if strings.HasSuffix(name, ".") {
		return []string{absolute}
	}
	var searched []string
	for _, domain := range c.Search {
		searched = append(searched, absolute+dns.CanonicalName(domain))
	}
	if strings.Contains(name, ".") {
		return append([]string{absolute}, searched...)
	}
	return append(searched, absolute)
}

// A resolver caches answers, and asks each question once however many wait.
type resolver struct {
	stack *Stack

	mu      sync.Mutex
	answers *simplelru.LRU[dns.Question, *answer]
}

// An answer's other fields may be read once done is closed.
type answer struct {
	done    chan struct{}
	addrs   []netip.Addr
	err     error
	expires time.Time
}

func (a *answer) stale() bool {
	select {
	case <-a.done:
		return !time.Now().Before(a.expires)
	default:
		return false
	}
}

func newResolver(s *Stack) *resolver {
	answers, _ := simplelru.NewLRU[dns.Question, *answer](cachedAnswers, nil) // fails only for a size of zero
	return &resolver{stack: s, answers: answers}
}

func (r *resolver) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answers.Purge()
}

// lookup returns no addresses and no error for a name that does not exist.
func (r *resolver) lookup(ctx context.Context, config *Config, name string) (addrs []netip.Addr, err error) {
	var answers [2]*answer
	var waiting [2]chan struct{}
	for i, family := range [2]netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		if _, usable := config.addressLike(family); usable {
			answers[i] = r.ask(config.DNS, dns.Question{Name: name, Qtype: [2]uint16{dns.TypeA, dns.TypeAAAA}[i], Qclass: dns.ClassINET})
			waiting[i] = answers[i].done
		}
	}
	var patience <-chan time.Time
	for waiting[0] != nil || waiting[1] != nil {
		var i int
		select {
		case <-waiting[0]:
		case <-waiting[1]:
			i = 1
		case <-patience:
			return addrs, nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		waiting[i] = nil
		if addrs = append(addrs, answers[i].addrs...); slices.ContainsFunc(addrs, config.Resolve.prefers) && waiting[1-i] != nil {
			patience = time.After(otherFamilyWait)
		}
		if err == nil {
			err = answers[i].err
		}
	}
	if len(addrs) > 0 {
		return config.Resolve.pick(addrs), nil
	}
	return nil, err
}

func (r *resolver) ask(servers []netip.Addr, question dns.Question) *answer {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a, ok := r.answers.Get(question); ok && !a.stale() {
		return a
	}
	a := &answer{done: make(chan struct{})}
	r.answers.Add(question, a)
	go func() {
		defer close(a.done)
		var reply *dns.Msg
		if reply, a.err = r.stack.exchange(servers, question); a.err == nil {
			var ttl time.Duration
			a.addrs, ttl = addressesIn(reply, question)
			a.expires = time.Now().Add(ttl)
		}
	}()
	return a
}

// addressesIn follows the reply's CNAME chain from the name that was asked.
func addressesIn(reply *dns.Msg, question dns.Question) (addrs []netip.Addr, ttl time.Duration) {
	name, ttl := question.Name, maxCacheTTL
	for _, record := range reply.Answer {
		head := record.Header()
		if !strings.EqualFold(head.Name, name) {
			continue
		}
		var ip net.IP
		switch record := record.(type) {
		case *dns.CNAME:
			name = record.Target
		case *dns.A:
			ip = record.A
		case *dns.AAAA:
			ip = record.AAAA
		}
		if addr, ok := netip.AddrFromSlice(ip); ok && head.Rrtype == question.Qtype {
			addrs = append(addrs, addr.Unmap())
		}
		ttl = min(ttl, time.Duration(head.Ttl)*time.Second)
	}
	if len(addrs) == 0 {
		return nil, negativeTTL
	}
	return addrs, ttl
}
