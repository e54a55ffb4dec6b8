package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/wgft/wgft/internal/explain"
	"github.com/wgft/wgft/policy"
)

// askAndConnect does as an exit's peer would with a name: it asks DNS, and then
// opens a flow to an address.
func (w *walk) askAndConnect(ctx context.Context) {
	if !w.identify() {
		return
	}
	if w.resolver == nil {
		w.fail("resolve", errors.New("an exit sees only addresses, and this one has no dns rule to learn names from; ask about an address"))
		return
	}
	addrs, ok := w.askDNS(ctx, w.resolver)
	if ok && len(addrs) == 0 {
		w.fail("resolve", fmt.Errorf("%s has no address that the exit can use, so the peer would open no flow; check the name", w.Dst.Name))
	}
	if len(addrs) == 0 || !w.enter() {
		return
	}
	if w.slot.proto == policy.UDP {
		addrs = addrs[:1]
	}
	// A TCP client tries each address in turn. If none works, the first says why.
	before := w.result
	var first explain.Result
	w.slot.asked = w.Dst.Name
	for i, addr := range addrs {
		w.result = before
		w.result.Steps = slices.Clone(before.Steps)
		if w.connect(ctx, policy.Destination{Addr: addr, Port: w.Dst.Port}) {
			return
		}
		if i == 0 {
			first = w.result
		}
		w.result = first
	}
}

// askDNS returns the addresses that a DNS rule would give the user for the name.
func (w *walk) askDNS(ctx context.Context, rule *binding) (addrs []netip.Addr, ok bool) {
	v, name := visit{slot: slot{rule, policy.UDP, w.slot.src}, lease: w.lease}, dns.Fqdn(w.Dst.Name)
	var via string
	for _, kind := range []uint16{dns.TypeA, dns.TypeAAAA} {
		reply, by, refusal := v.lookUp(ctx, new(dns.Msg).SetQuestion(name, kind))
		switch {
		case refusal != nil && len(addrs) > 0: // some resolvers never answer AAAA questions
		case refusal != nil:
			return nil, w.fail("resolve", refusal)
		case reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError && len(addrs) == 0:
			return nil, w.doubt("resolve", "the resolver behind rule %s answers %s for %s", rule.Name, dns.RcodeToString[reply.Rcode], w.Dst.Name)
		default:
			via = by
			eachAddress(reply.Answer, name, func(addr netip.Addr, _ time.Duration) { addrs = append(addrs, addr) })
		}
	}
	addrs = addrs[:min(len(addrs), maxAddresses)]
	return addrs, w.pass("resolve", "rule %s asks through %s, and gives %s for %s", rule.Name, via, cmp.Or(addrList(addrs), "no address"), w.Dst.Name)
}

func addrList(addrs []netip.Addr) string {
	texts := make([]string, len(addrs))
	for i, addr := range addrs {
		texts[i] = addr.String()
	}
	return strings.Join(texts, ", ")
}

// connect takes the steps of Flow.connect.
func (w *walk) connect(ctx context.Context, dst policy.Destination) bool {
	f := &Flow{slot: w.slot, lease: w.lease, dst: dst}
	r, err := f.route(w.slot.path().routing.Load(), dst)
	refuse := func(step string, err error) bool { return w.fail(step, f.refusal(dialReason(err), err, dst, r.Via)) }
	w.result.Via, w.result.Route, w.result.Pattern = r.Via, r.Route, r.Pattern
	w.report("route", r.Reports)
	if err != nil {
		return refuse("route", err)
	}
	w.pass("route", "%s", w.describe(&r))

	if counter := w.lease.Counter(); w.slot.proto == policy.TCP && counter != nil {
		if waits, err := counter.TryQueue(); err != nil {
			return refuse("queue", err)
		} else if waits {
			w.doubt("queue", "max_active flows are running, so it would wait for a turn, at most until queue_timeout")
		}
	}

	way, err := w.findWay(ctx, f, &r)
	if err == nil {
		w.noteWay(&r, way)
		if w.Dial == nil || w.slot.proto != policy.TCP {
			return true
		}
		err = w.dial(ctx, f, &r)
	}
	switch reason := dialReason(err); {
	case err == nil:
		return w.pass("dial", "%s accepts connections", dst)
	case reason == ResolveFailed:
		return refuse("resolve", err)
	case reason.Kind() == "policy":
		return refuse("address", err)
	case way.addrs != nil:
		return refuse("dial", err)
	}
	return refuse("outbound", err)
}

func (w *walk) report(step string, reports []*policy.Denial) {
	for _, report := range reports {
		w.result.Steps = append(w.result.Steps, explain.Step{Name: step, Text: report.Error(), Doubt: true, Reason: report.Reason})
	}
}

func (w *walk) describe(r *route) string {
	switch {
	case w.slot.Published || w.slot.AllowTarget != nil:
		return "routes do not apply to a published port"
	case r.returns:
		return fmt.Sprintf("a route opens %s, inside the tunnel", r.dst.Addr)
	case r.Route == "":
		return fmt.Sprintf("no route matches %s, so the rule's via = %q stands", r.dst, r.Via)
	}
	return fmt.Sprintf("route %s sends %s via %s (pattern %s)", r.Route, r.dst, r.Via, r.Pattern)
}

// A way is all that comes before a dial.
type way struct {
	carrier Member
	addrs   []netip.Addr
	reports []*policy.Denial
}

// errNotDialled ends a failover's search without making it count as a flow carried.
var errNotDialled = errors.New("a trial does not dial")

func (w *walk) findWay(ctx context.Context, f *Flow, r *route) (way, error) {
	found, err := tryCarriers(ctx, r.outbound, func(ctx context.Context, carrier Member) (way, error) {
		addrs, reports, err := carrier.addresses(ctx, r.dst, f.vetter(*r))
		if err == nil && w.slot.proto == policy.UDP { // datagrams go to the first address alone
			addrs = addrs[:1]
			reports, err = f.vetter(*r)(carrier.Outbound, addrs[0])
		}
		if err == nil {
			err = carrier.cannotReach(w.lease.User(), w.slot.proto, addrs)
		}
		if err != nil {
			return way{}, err
		}
		return way{carrier, addrs, reports}, errNotDialled
	}, func(way) {})
	if errors.Is(err, errNotDialled) {
		return found, nil
	}
	return way{}, err
}

// cannotReach returns the error that a dial or a send would meet before any packet left.
func (o *Outbound) cannotReach(user string, proto policy.Proto, addrs []netip.Addr) (err error) {
	for _, addr := range addrs {
		_, err = o.network.source(user, addr)
		switch network := o.network.(type) {
		case stackNetwork:
			_, err = network.stack.Source(addr)
		case *proxyNetwork:
			if network.Kind == HTTP && proto == policy.UDP {
				err = errNoUDP
			}
		}
		if err == nil {
			break
		}
	}
	return err
}

func (w *walk) noteWay(r *route, found way) {
	carrier := r.Via
	if found.carrier.Name != "" {
		carrier = fmt.Sprintf("%s, the member that %s uses,", found.carrier.Name, r.Via)
	}
	switch trouble := found.carrier.health.trouble(); {
	case r.returns:
		w.pass("outbound", "it goes back into the tunnel")
	case trouble != nil:
		w.doubt("outbound", "%s would be tried, but was last seen failing: %v", carrier, trouble)
	case found.carrier.isDirect():
		w.pass("outbound", "%s leaves by this host's network", carrier)
	default:
		w.pass("outbound", "%s is up", carrier)
	}
	w.report("address", found.reports)
	if isUnresolved(found.addrs[0]) {
		w.pass("address", "the proxy resolves %s, so no route sees its address", r.dst.Name)
		return
	}
	if w.result.Addr = found.addrs[0]; r.dst.Name == "" {
		w.pass("address", "%s may be dialled", found.addrs[0])
	} else {
		w.pass("address", "%s may be dialled at %s", r.dst.Name, addrList(found.addrs))
	}
}

func (w *walk) dial(ctx context.Context, f *Flow, r *route) error {
	far, err := r.outbound.dial(ctx, w.lease.User(), r.dst, f.vetter(*r))
	if err != nil {
		return err
	}
	defer far.stream.Close()
	return w.Dial(far.stream)
}
