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

	"github.com/wgft/wgft/netstack"
)

// A network is what differs between outbounds. user picks among source addresses.
type network interface {
	lookup(ctx context.Context, name string) ([]netip.Addr, error)
	dialTCP(ctx context.Context, user string, to netip.AddrPort) (Stream, error)
	// source returns the local address for reaching to; zero lets the system choose.
	source(user string, to netip.Addr) (netip.Addr, error)
	listenUDP(source netip.Addr, receive func([]Datagram)) (PacketSocket, error)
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
