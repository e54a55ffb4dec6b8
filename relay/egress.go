package relay

import (
	"maps"
	"net/netip"
	"slices"
)

// A locator is a network that knows where its flows leave from.
type locator interface {
	egress() []netip.Addr
	// lacks reports whether it is sure to have no address of family's kind.
	lacks(family netip.Addr) bool
}

// Egress returns the addresses that the outbound's flows leave from, before any
// NAT: a tunnel's own, the chosen sources, or else the host's, public ones by
// preference. It returns nil where that cannot be known.
func (o *Outbound) Egress() []netip.Addr {
	if network, ok := o.carrier().network.(locator); ok {
		return slices.Clone(network.egress())
	}
	return nil
}

func (n stackNetwork) egress() []netip.Addr { return n.stack.Config().Addresses }

func (n stackNetwork) lacks(family netip.Addr) bool {
	return !slices.ContainsFunc(n.egress(), func(own netip.Addr) bool { return own.Is4() == family.Is4() })
}

func (n hostNetwork) lacks(family netip.Addr) bool {
	_, err := n.source("", family)
	return err != nil
}

func (n hostNetwork) egress() []netip.Addr {
	if len(n.sources) > 0 {
		return n.sources
	}
	return likelyEgress(slices.Collect(maps.Keys(hostAddresses())))
}

func likelyEgress(own []netip.Addr) (addrs []netip.Addr) {
	public := func(addr netip.Addr) bool { return addr.IsGlobalUnicast() && !addr.IsPrivate() }
	for _, addr := range own {
		outdone := slices.ContainsFunc(own, func(other netip.Addr) bool { return public(other) && other.Is4() == addr.Is4() })
		if public(addr) || addr.IsPrivate() && !outdone {
			addrs = append(addrs, addr)
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return addrs
}
