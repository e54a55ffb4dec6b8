package relay

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	rememberedNames = 4096
	// maxAddresses bounds the dials that one name can cause.
	maxAddresses = 8
)

// An Outbound is a way out: a tunnel, the host's own network or an upstream proxy.
// It resolves the names of the flows that it carries, and never falls back on
// another. Only a Failover does, among its members.
type Outbound struct {
	failover *failover // if it is set, nothing else is

	network network
	ready   func(context.Context) error
	health  health
	// usesIPv6 holds the family that last worked for a name, so that a site sees
	// one address of ours and an unusable family costs its delay only once.
	usesIPv6 *lru.Cache[string, bool]
}

func newOutbound(network network, ready func(context.Context) error) *Outbound {
	usesIPv6, _ := lru.New[string, bool](rememberedNames) // fails only for a size of zero
	if ready == nil {
		ready = func(context.Context) error { return nil }
	}
	return &Outbound{network: network, ready: ready, health: readiness(ready), usesIPv6: usesIPv6}
}

// Direct returns the outbound on the host's network. With sources it leaves only
// from those addresses, each user always from the same one, and does not use a
// family that has none.
func Direct(sources ...netip.Addr) *Outbound {
	return newOutbound(hostNetwork{slices.Clone(sources)}, nil)
}

// Through returns the outbound inside a tunnel.
func Through(tunnel Tunnel) *Outbound {
	o := newOutbound(stackNetwork{tunnel.Stack()}, tunnel.Ready)
	o.health = tunnelHealth{tunnel}
	return o
}

func (o *Outbound) isDirect() bool {
	switch o.network.(type) {
	case stackNetwork, *proxyNetwork, nil:
		return false
	}
	return true
}

var noWait = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// blame returns err, or the tunnel's error if it has gone down meanwhile.
func (o *Outbound) blame(err error) error {
	if down := readiness(o.ready).trouble(); down != nil {
		return down
	}
	return err
}

// resolve returns at least one address, with the families alternating.
func (o *Outbound) resolve(ctx context.Context, name string) ([]netip.Addr, error) {
	if err := o.ready(ctx); err != nil {
		return nil, err
	}
	found, err := o.network.lookup(ctx, name)
	if err != nil || len(found) == 0 {
		return nil, o.blame(resolveError{cmp.Or(err, errNoAddress)})
	}
	preferIPv6, _ := o.usesIPv6.Get(name)
	var preferred, others, ordered []netip.Addr
	for _, addr := range found {
		if addr = addr.Unmap(); addr.Is6() == preferIPv6 {
			preferred = append(preferred, addr)
		} else {
			others = append(others, addr)
		}
	}
	for i := 0; i < len(found) && len(ordered) < maxAddresses; i++ {
		for _, family := range [2][]netip.Addr{preferred, others} {
			if i < len(family) {
				ordered = append(ordered, family[i])
			}
		}
	}
	return ordered, nil
}

var errNoAddress = errors.New("it has no address that this outbound can use")

func (o *Outbound) remember(name string, addr netip.Addr) {
	if name != "" {
		o.usesIPv6.Add(name, addr.Is6())
	}
}
