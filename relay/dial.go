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
	addrs, reports, err := f.addresses(ctx, r)
	if err != nil {
		return err
	}
	f.report(r, reports)
	far, addr, err := f.race(ctx, r, addrs)
	if err != nil {
		return r.outbound.explain(err)
	}
	r.outbound.remember(f.dst.Name, addr)
	f.far = far
	f.set(Running, r.Via, addr)
	f.recheck()
	f.unwatch = context.AfterFunc(f.ctx, f.abort)
	return nil
}

// addresses returns those of the destination that may be dialled, best first.
func (f *Flow) addresses(ctx context.Context, r *route) (allowed []netip.Addr, reports []*policy.Denial, err error) {
	if err := context.Cause(ctx); err != nil {
		return nil, nil, err
	}
	found := []netip.Addr{r.dst.Addr}
	if r.dst.Name != "" {
		if found, err = r.outbound.resolve(ctx, r.dst.Name); err != nil {
			return nil, nil, err
		}
	}
	allowed = found[:0]
	var refused error
	for _, addr := range found {
		passed, denial := f.vet(r, addr)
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
	return allowed, reports, r.outbound.ready(ctx)
}

// race dials the addresses in order, starting the next when one fails or is slow.
func (f *Flow) race(ctx context.Context, r *route, addrs []netip.Addr) (Stream, netip.Addr, error) {
	network, user, port := r.outbound.network, f.lease.User(), f.dst.Port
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
