package relay

import (
	"cmp"
	"context"
	"net/netip"
	"time"

	"github.com/wgft/wgft/policy"
)

const (
	// dialTimeout covers waiting for the tunnel, the lookup and the handshake.
	dialTimeout = 15 * time.Second
	// nextAddressAfter is the stagger of Happy Eyeballs (RFC 8305).
	nextAddressAfter = 250 * time.Millisecond
)

// connect routes, queues and dials a TCP flow, and closes it if that fails.
func (f *Flow) connect() *Refusal {
	r, err := f.route(f.slot.path().routing.Load(), f.dst)
	f.report(&r, r.Reports)
	if err == nil {
		err = f.waitTurn(&r)
	}
	if err == nil {
		err = f.dial(&r)
	}
	if err == nil {
		return nil
	}
	defer f.close()
	cause := context.Cause(f.ctx)
	if cause != nil && reasonFor(cause) == "" {
		// It was killed, or its client left: there is no "no" to record.
		return f.refusal(Unreachable, cause, f.dst, r.Via)
	}
	err = cmp.Or(cause, err)
	return f.slot.path().record(f.refusal(dialReason(err), err, f.dst, r.Via))
}

func (f *Flow) waitTurn(r *route) error {
	if f.gate.TryTurn() {
		return nil
	}
	f.set(Queued, r.Via, netip.Addr{})
	if f.client != nil {
		defer f.client.watchForLeaving(len(f.early) > 0, func() { f.cancel(errClientLeft) })()
	}
	return f.gate.WaitTurn()
}

func (f *Flow) dial(r *route) error {
	f.set(Dialling, r.Via, netip.Addr{})
	f.recheck()
	ctx, cancel := context.WithTimeout(f.ctx, dialTimeout)
	defer cancel()
	far, err := r.outbound.dial(ctx, f.lease.User(), r.dst, f.vetter(*r))
	f.report(r, far.reports)
	if err != nil {
		return err
	}
	f.far = far.stream
	f.set(Running, cmp.Or(far.carrier.Name, r.Via), far.addr)
	f.recheck()
	f.unwatch = context.AfterFunc(f.ctx, f.abort)
	return nil
}

// A vetter judges an address that carrier is about to dial.
type vetter func(carrier *Outbound, addr netip.Addr) ([]*policy.Denial, error)

func (f *Flow) vetter(r route) vetter {
	return func(carrier *Outbound, addr netip.Addr) ([]*policy.Denial, error) {
		r := r
		r.outbound = carrier
		return f.vet(&r, addr)
	}
}

type dialled struct {
	stream  Stream
	addr    netip.Addr
	carrier Member
	reports []*policy.Denial // set even if the dial then failed
}

// dial connects to dst. vet is nil only for the way to an upstream proxy.
func (o *Outbound) dial(ctx context.Context, user string, dst policy.Destination, vet vetter) (dialled, error) {
	return tryCarriers(ctx, o, func(ctx context.Context, carrier Member) (dialled, error) {
		addrs, reports, err := carrier.addresses(ctx, dst, vet)
		if err != nil {
			return dialled{}, err
		}
		stream, addr, err := race(ctx, carrier.network, user, addrs, dst.Port)
		if err != nil {
			return dialled{reports: reports}, carrier.blame(err)
		}
		carrier.remember(dst.Name, addr)
		return dialled{stream, addr, carrier, reports}, nil
	}, func(late dialled) { late.stream.Abort() })
}

// addresses returns those of the destination that may be dialled, best first.
func (o *Outbound) addresses(ctx context.Context, dst policy.Destination, vet vetter) (allowed []netip.Addr, reports []*policy.Denial, err error) {
	if err := context.Cause(ctx); err != nil {
		return nil, nil, err
	}
	found := []netip.Addr{dst.Addr}
	if dst.Name != "" {
		if found, err = o.resolve(ctx, dst.Name); err != nil {
			return nil, nil, err
		}
	}
	if vet == nil {
		return found, nil, o.ready(ctx)
	}
	allowed = found[:0]
	var refused error
	for _, addr := range found {
		passed, denial := vet(o, addr)
		if denial != nil {
			refused = denial
			continue
		}
		if allowed = append(allowed, addr); reports == nil {
			reports = passed
		}
	}
	if len(allowed) == 0 {
		return nil, nil, refused
	}
	return allowed, reports, o.ready(ctx)
}

// race dials the addresses in order, starting the next when one fails or is slow.
func race(ctx context.Context, network network, user string, addrs []netip.Addr, port uint16) (Stream, netip.Addr, error) {
	if len(addrs) == 1 {
		stream, err := network.dialTCP(ctx, user, netip.AddrPortFrom(addrs[0], port))
		return stream, addrs[0], err
	}
	type attempt struct {
		stream Stream
		addr   netip.Addr
		err    error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan attempt)
	var best attempt
	for running := 0; running > 0 || len(addrs) > 0; {
		var slow <-chan time.Time
		if len(addrs) > 0 {
			go func(addr netip.Addr) {
				stream, err := network.dialTCP(ctx, user, netip.AddrPortFrom(addr, port))
				results <- attempt{stream, addr, err}
			}(addrs[0])
			addrs, running, slow = addrs[1:], running+1, time.After(nextAddressAfter)
		}
		select {
		case <-slow:
		case result := <-results:
			running--
			switch {
			case result.err == nil && best.stream != nil:
				result.stream.Abort()
			case result.err == nil:
				best, addrs = result, nil
				cancel()
			case best.stream == nil && (best.err == nil || dialReason(best.err) == Unreachable):
				best = result // an unusable family says least about the destination
			}
		}
	}
	return best.stream, best.addr, best.err
}
