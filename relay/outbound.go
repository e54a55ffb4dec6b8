package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"slices"
	"syscall"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/wgft/wgft/netstack"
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

// A network is what differs between outbounds. user picks among source addresses.
type network interface {
	lookup(ctx context.Context, name string) ([]netip.Addr, error)
	dialTCP(ctx context.Context, user string, to netip.AddrPort) (Stream, error)
	// source returns the local address for reaching to; zero lets the system choose.
	source(user string, to netip.Addr) (netip.Addr, error)
	listenUDP(source netip.Addr, receive func([]Datagram)) (PacketSocket, error)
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

// explain blames the tunnel for err if it has gone down meanwhile.
func (o *Outbound) explain(err error) error {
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
		return nil, o.explain(resolveError{cmp.Or(err, errNoAddress)})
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

type stackNetwork struct{ stack *netstack.Stack }

func (n stackNetwork) lookup(ctx context.Context, name string) ([]netip.Addr, error) {
	return n.stack.LookupHost(ctx, name)
}

func (n stackNetwork) dialTCP(ctx context.Context, _ string, to netip.AddrPort) (Stream, error) {
	conn, err := n.stack.DialTCP(ctx, to)
	if err != nil {
		return nil, errors.Unwrap(err) // the refusal names the address already
	}
	return conn, nil
}

func (stackNetwork) source(string, netip.Addr) (netip.Addr, error) { return netip.Addr{}, nil }

func (n stackNetwork) listenUDP(_ netip.Addr, receive func([]Datagram)) (PacketSocket, error) {
	return listenUDP(n.stack, netip.AddrPort{}, receive)
}

type hostNetwork struct{ sources []netip.Addr }

func (n hostNetwork) lookup(ctx context.Context, name string) ([]netip.Addr, error) {
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	return slices.DeleteFunc(addrs, func(addr netip.Addr) bool {
		_, unusable := n.source("", addr.Unmap())
		return unusable != nil
	}), err
}

func (n hostNetwork) dialTCP(ctx context.Context, user string, to netip.AddrPort) (Stream, error) {
	source, err := n.source(user, to.Addr())
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{KeepAliveConfig: keepalive}
	if source.IsValid() {
		dialer.LocalAddr = &net.TCPAddr{IP: source.AsSlice()}
	}
	conn, err := dialer.DialContext(ctx, "tcp", to.String())
	if err != nil {
		return nil, cmp.Or(errors.Unwrap(err), err)
	}
	return asStream(conn), nil
}

var errNoSource = fmt.Errorf("the outbound has no source address of that family: %w", syscall.ENETUNREACH)

func (n hostNetwork) source(user string, to netip.Addr) (netip.Addr, error) {
	if len(n.sources) == 0 {
		return netip.Addr{}, nil
	}
	first := 0
	if len(n.sources) > 1 {
		first = int(crc32.ChecksumIEEE([]byte(user)) % uint32(len(n.sources)))
	}
	for i := range n.sources {
		if source := n.sources[(first+i)%len(n.sources)]; source.Is4() == to.Is4() {
			return source, nil
		}
	}
	return netip.Addr{}, errNoSource
}

func (hostNetwork) listenUDP(source netip.Addr, receive func([]Datagram)) (PacketSocket, error) {
	return listenUDP(nil, netip.AddrPortFrom(source, 0), receive)
}
