package policy

import (
	"fmt"
	"net/netip"

	"github.com/gaissmai/bart"
)

// A Host tells the protected-address guard about the machine it runs on.
type Host interface {
	// Owns reports whether addr is one of the machine's own addresses.
	Owns(addr netip.Addr) bool
	// Publishes reports whether a port on an address that it owns is published,
	// and so open to anyone already.
	Publishes(proto Proto, addr netip.AddrPort) bool
}

// CheckProtected refuses an address that leads into the machine or its private
// networks. Call it, after [Decision.CheckAddr], on each address about to be
// dialled when the client chose the destination and the outbound is direct.
//
// A route lifts the guard if it applies to the flow, has the flow's Via, and
// names a CIDR that holds addr and lies wholly inside the protected ranges, with
// no route above it that blocks addr. A nil host owns no address.
func (d *Decision) CheckProtected(addr netip.Addr, host Host) *Denial {
	addr = plainAddr(addr)
	class := protectedClass(addr, host)
	if class == "" {
		return nil
	}
	q := &d.query
	if host != nil && !addr.IsLoopback() && host.Owns(addr) && host.Publishes(q.Proto, netip.AddrPortFrom(addr, q.Dst.Port)) {
		return nil
	}
	s := search{query: d.query, before: noRoute, via: d.Via, only: func(e *entry, via string) bool {
		return !e.report && (e.via == Block || e.via == via && insideProtected(e.pattern.prefix))
	}}
	s.addr(d.router, addr)
	s.scan(d.router.anyHost)
	if s.found != nil && s.found.via != Block {
		return nil
	}
	return protectedDenial(q.User, resolved{q.Dst, addr}, class, d.Via)
}

func protectedDenial(user string, dst resolved, class, via string) *Denial {
	d := &Denial{Reason: Protected, User: user, sentence: func() string {
		return fmt.Sprintf("%s is protected (%s); to allow it, add a route with to = [%q] and via = %q", dst, class, dst.addr, via)
	}}
	if dst.dst.Name != "" {
		d.public = "the name resolves to a protected address, which only a route that names it can allow"
	}
	return d
}

var protectedRanges = func() *bart.Table[string] {
	table := new(bart.Table[string])
	for class, prefixes := range map[string][]string{
		"unspecified": {"0.0.0.0/8", "::/128"},
		"loopback":    {"127.0.0.0/8", "::1/128"},
		"link-local":  {"169.254.0.0/16", "fe80::/10"},
		"private":     {"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10", "64:ff9b:1::/48"},
		"shared":      {"100.64.0.0/10"},
		"multicast":   {"224.0.0.0/4", "ff00::/8"},
		"broadcast":   {"255.255.255.255/32"},
	} {
		for _, p := range prefixes {
			table.Insert(netip.MustParsePrefix(p), class)
		}
	}
	return table
}()

// protectedClass says why addr is protected, or returns "".
func protectedClass(addr netip.Addr, host Host) string {
	if !addr.IsValid() {
		return "unspecified"
	}
	if class, ok := protectedRanges.Lookup(addr); ok {
		return class
	}
	if host != nil && host.Owns(addr) {
		return "this host's own"
	}
	if inner, ok := wrappedIPv4(addr); ok {
		if class := protectedClass(inner, host); class != "" {
			return class
		}
	}
	if teredo.Contains(addr) {
		b := addr.As16()
		return protectedClass(netip.AddrFrom4([4]byte(b[4:8])), host) // its server
	}
	return ""
}

// insideProtected reports whether a prefix that holds a protected address holds
// nothing else, so that whoever wrote it meant to open protected addresses.
func insideProtected(p netip.Prefix) bool {
	if !p.IsValid() {
		return false
	}
	_, inside := protectedRanges.LookupPrefix(p)
	return inside || p.IsSingleIP()
}

var (
	compatible = netip.MustParsePrefix("::/96")
	translated = netip.MustParsePrefix("::ffff:0:0:0/96")
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
	sixToFour  = netip.MustParsePrefix("2002::/16")
	teredo     = netip.MustParsePrefix("2001::/32")
)

// wrappedIPv4 returns the IPv4 address that a transition mechanism would
// deliver an IPv6 address to.
func wrappedIPv4(addr netip.Addr) (netip.Addr, bool) {
	if !addr.Is6() || addr.IsLoopback() || addr.IsUnspecified() {
		return netip.Addr{}, false
	}
	b := addr.As16()
	isatap := b[8]&^0x03 == 0 && b[9] == 0 && b[10] == 0x5e && b[11] == 0xfe
	switch {
	case sixToFour.Contains(addr):
		return netip.AddrFrom4([4]byte(b[2:6])), true
	case teredo.Contains(addr):
		return netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]}), true
	case compatible.Contains(addr), translated.Contains(addr), nat64.Contains(addr), isatap:
		return netip.AddrFrom4([4]byte(b[12:])), true
	}
	return netip.Addr{}, false
}
