// Package peers gives a hub's peers their addresses, and writes what a stock
// WireGuard client needs to become one: a wg-quick file, or its QR code.
package peers

import (
	"fmt"
	"net/netip"

	"go4.org/netipx"
)

// Allocate returns the lowest free address of the first of the hub's networks in
// each family, IPv4 first. Each network holds the hub's own address in its host bits.
// A taken prefix that covers a whole network is a default route, and takes nothing.
func Allocate(networks, taken []netip.Prefix) ([]netip.Addr, error) {
	var addrs []netip.Addr
	for _, is4 := range []bool{true, false} {
		for _, network := range networks {
			if network.Addr().Is4() != is4 || network.IsSingleIP() {
				continue
			}
			addr, ok := lowestFree(network, networks, taken)
			if !ok {
				return nil, fmt.Errorf("every address of %s is taken; remove a peer", network.Masked())
			}
			addrs = append(addrs, addr)
			break
		}
	}
	if len(addrs) == 0 {
		return nil, fmt.Errorf("the hub's Address has no network to give addresses from; write it with a prefix, as in 10.77.0.1/16")
	}
	return addrs, nil
}

func lowestFree(network netip.Prefix, own, taken []netip.Prefix) (netip.Addr, bool) {
	var free netipx.IPSetBuilder
	free.AddPrefix(network.Masked())
	free.Remove(network.Masked().Addr())
	if network.Addr().Is4() {
		free.Remove(netipx.PrefixLastIP(network))
	}
	for _, prefix := range own {
		free.Remove(prefix.Addr())
	}
	for _, prefix := range taken {
		if prefix.Bits() > network.Bits() && network.Contains(prefix.Addr()) {
			free.RemovePrefix(prefix.Masked())
		}
	}
	set, _ := free.IPSet() // its errors are about invalid prefixes, which the check above leaves out
	if ranges := set.Ranges(); len(ranges) > 0 {
		return ranges[0].From(), true
	}
	return netip.Addr{}, false
}
