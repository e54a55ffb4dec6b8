package relay

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	domainPort = 53
	// A query goes to the next resolver, or the same one again, after dnsRetry; a
	// late answer from any of them still counts. Clients give up after 5 s.
	dnsRetry   = 700 * time.Millisecond
	dnsTimeout = 4 * time.Second
)

// A resolverSource is a network that has resolvers of its own.
type resolverSource interface {
	// resolvers also returns the network that they are in.
	resolvers() ([]netip.AddrPort, network, error)
}

var errNoResolvers = errors.New("it has no DNS server; list one in the rule's `to`")

func (hostNetwork) resolvers() ([]netip.AddrPort, network, error) {
	servers, err := hostResolvers.get()
	return servers, hostNetwork{}, err // a chosen source may not reach them
}

func (n stackNetwork) resolvers() (servers []netip.AddrPort, _ network, _ error) {
	config := n.stack.Config()
	if len(config.DNS) == 0 && config.HostDNS {
		return hostNetwork{}.resolvers()
	}
	for _, addr := range config.DNS {
		servers = append(servers, netip.AddrPortFrom(addr, domainPort))
	}
	return servers, n, nil
}

var hostResolvers = resolvConf{path: "/etc/resolv.conf"}

// A resolvConf follows the name servers in a file.
type resolvConf struct {
	path string

	mu      sync.Mutex
	read    time.Time
	servers []netip.AddrPort
	err     error
}

func (r *resolvConf) get() ([]netip.AddrPort, error) {
	const readEvery = 5 * time.Second
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.read) < readEvery {
		return r.servers, r.err
	}
	r.read, r.servers, r.err = time.Now(), nil, nil
	config, err := dns.ClientConfigFromFile(r.path)
	if err != nil {
		r.err = fmt.Errorf("%w: %w", errNoResolvers, err)
		return nil, r.err
	}
	for _, server := range config.Servers {
		if addr, err := netip.ParseAddr(server); err == nil {
			r.servers = append(r.servers, netip.AddrPortFrom(addr.Unmap(), domainPort))
		}
	}
	return r.servers, nil
}

// forward asks through the outbound via. Its errors have a reason.
func (v visit) forward(ctx context.Context, routing *routing, via string, query *dns.Msg) (*dns.Msg, error) {
	outbound, own := routing.outbounds[via], routing.outbounds[v.Via]
	if outbound == nil {
		return nil, errNoOutbound
	}
	ctx, cancel := context.WithTimeout(ctx, dnsTimeout)
	defer cancel()
	return tryCarriers(ctx, outbound, func(ctx context.Context, carrier Member) (*dns.Msg, error) {
		return v.ask(ctx, carrier.Outbound, own, query)
	}, func(*dns.Msg) {})
}

// ask asks through an outbound that is no failover. own is the rule's.
func (v visit) ask(ctx context.Context, outbound, own *Outbound, query *dns.Msg) (*dns.Msg, error) {
	err := outbound.ready(ctx)
	up := upstream{network: outbound.network, user: v.lease.User()}
	// The rule's resolvers are in its own outbound's network, and in no other.
	if own != nil && own.mayUse(outbound) {
		up.servers = v.DNS.Resolvers
	} else if own != nil && own.isDirect() && outbound.isDirect() {
		up.network, up.servers = own.network, v.DNS.Resolvers
	}
	if source, ok := outbound.network.(resolverSource); ok && err == nil && len(up.servers) == 0 {
		up.servers, up.network, err = source.resolvers()
	}
	var reply *dns.Msg
	if err == nil {
		reply, err = up.exchange(ctx, query)
	}
	if err != nil {
		return nil, outbound.blame(resolveError{err})
	}
	return reply, nil
}

// An upstream is the resolvers for one query.
type upstream struct {
	network network
	user    string
	servers []netip.AddrPort
}

type upstreamReply struct {
	*dns.Msg
	server netip.AddrPort
}

// exchange asks the servers in turn, from a new port and under a new ID, until
// one has an answer or says that there is none. Failing that, it returns the last
// failure.
func (u upstream) exchange(ctx context.Context, original *dns.Msg) (reply *dns.Msg, err error) {
	query := &dns.Msg{MsgHdr: original.MsgHdr, Question: original.Question}
	query.Id = dns.Id()
	if options := original.IsEdns0(); options != nil {
		query.SetEdns0(dnsPayload, options.Do())
	}
	if _, proxied := u.network.(*proxyNetwork); proxied {
		return u.exchangeOverTCP(ctx, query)
	}
	wire, err := query.Pack()
	if err != nil {
		return nil, err
	}
	replies := make(chan upstreamReply, len(u.servers))
	sockets := map[netip.Addr]PacketSocket{}
	defer func() {
		for _, socket := range sockets {
			socket.Close()
		}
	}()
	send := func(server netip.AddrPort) error {
		source, err := u.network.source(u.user, server.Addr())
		if err != nil {
			return err
		}
		if sockets[source] == nil {
			socket, err := u.network.listenUDP(source, u.replyFilter(query, replies))
			if err != nil {
				return err
			}
			sockets[source] = socket
		}
		_, err = sockets[source].Send([]Datagram{{Payload: wire, Remote: server}})
		return err
	}

	err = errNoResolvers
	for hopeful := slices.Clone(u.servers); len(hopeful) > 0; {
		server := hopeful[0]
		hopeful = append(hopeful[1:], server)
		if err = send(server); err == nil {
			select {
			case got := <-replies:
				server = got.server
				if reply, err = u.complete(ctx, query, got); err == nil && reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused {
					return reply, nil
				}
			case <-time.After(dnsRetry):
				continue
			case <-ctx.Done():
				return nil, fmt.Errorf("no answer from %v within %v", hopeful, dnsTimeout)
			}
		}
		hopeful = slices.DeleteFunc(hopeful, func(other netip.AddrPort) bool { return other == server })
	}
	return reply, err
}

// exchangeOverTCP suits a proxy: each kind carries it, and for one handshake.
func (u upstream) exchangeOverTCP(ctx context.Context, query *dns.Msg) (reply *dns.Msg, err error) {
	err = errNoResolvers
	for _, server := range u.servers {
		share, cancel := context.WithTimeout(ctx, dnsTimeout/time.Duration(len(u.servers)))
		reply, err = u.overTCP(share, query, server)
		if cancel(); err == nil && reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused {
			break
		}
	}
	return reply, err
}

// replyFilter passes on only what one of the servers says to this very query.
func (u upstream) replyFilter(query *dns.Msg, replies chan<- upstreamReply) func([]Datagram) {
	return func(batch []Datagram) {
		for _, d := range batch {
			// An interface's name and its number are the same zone.
			i := slices.IndexFunc(u.servers, func(server netip.AddrPort) bool {
				return server.Port() == d.Remote.Port() && server.Addr().WithZone("") == d.Remote.Addr().WithZone("")
			})
			// A truncated answer may end in the middle of a record.
			if m := new(dns.Msg); i >= 0 && (m.Unpack(d.Payload) == nil || m.Truncated) && repliesTo(m, query) {
				select {
				case replies <- upstreamReply{m, u.servers[i]}:
				default:
				}
			}
		}
	}
}

func repliesTo(reply, query *dns.Msg) bool {
	asked := query.Question[0]
	return reply.Response && reply.Id == query.Id && len(reply.Question) == 1 &&
		reply.Question[0].Qtype == asked.Qtype && strings.EqualFold(reply.Question[0].Name, asked.Name)
}

// complete asks again over TCP if the answer did not fit a datagram.
func (u upstream) complete(ctx context.Context, query *dns.Msg, got upstreamReply) (*dns.Msg, error) {
	if !got.Truncated {
		return got.Msg, nil
	}
	return u.overTCP(ctx, query, got.server)
}

func (u upstream) overTCP(ctx context.Context, query *dns.Msg, server netip.AddrPort) (*dns.Msg, error) {
	stream, err := u.network.dialTCP(ctx, u.user, server)
	var reply *dns.Msg
	if err == nil {
		defer stream.Close()
		defer context.AfterFunc(ctx, stream.Abort)()
		reply, _, err = new(dns.Client).ExchangeWithConnContext(ctx, query, &dns.Conn{Conn: stream})
	}
	if err != nil {
		return nil, fmt.Errorf("%s failed over TCP: %w", server, err)
	}
	return reply, nil
}
