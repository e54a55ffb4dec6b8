package relay

import (
	"fmt"
	"net/netip"
	"syscall"
)

// A pinger is a network that can carry pings. Its sockets take the datagrams that
// netstack.Stack.ListenEcho describes.
type pinger interface {
	// listenEcho's source is unspecified, in the family wanted, if any will do.
	listenEcho(source netip.Addr, receive func([]Datagram)) (PacketSocket, error)
}

var errNoEcho = fmt.Errorf("it cannot carry pings: %w", syscall.ENETUNREACH)

func listenEcho(on network, source netip.Addr, receive func([]Datagram)) (PacketSocket, error) {
	if pinger, ok := on.(pinger); ok {
		return pinger.listenEcho(source, receive)
	}
	return nil, errNoEcho
}

func unspecifiedLike(addr netip.Addr) netip.Addr {
	if addr.Is4() {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

func (n stackNetwork) listenEcho(_ netip.Addr, receive func([]Datagram)) (PacketSocket, error) {
	socket, err := n.stack.ListenEcho(receive)
	if err != nil {
		return nil, err
	}
	return socket, nil
}
