package netstack

import (
	"hash/maphash"
	"net/netip"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// A Rejection is what an ICMP error tells the sender of a datagram.
type Rejection uint8

// The rejections.
const (
	Unreachable Rejection = iota
	Prohibited
)

// Each sender gets a burst of ICMP errors, and then one in each interval.
const rejectBurst, rejectEvery = 50, 10 * time.Millisecond

// Reject answers a caught datagram or ping with an ICMP error, unless its sender
// has had too many. Of the payload it needs only a ping's sequence number.
func (u *UDPSocket) Reject(d Datagram, why Rejection) {
	s, sender := u.stack, d.Remote.Addr()
	from, err := s.Source(sender)
	if err != nil || d.Local.Addr().Is4() != sender.Is4() || !isUnicast(d.Local.Addr()) || !s.ports.rejections.allow(sender, sinceEpoch()) {
		return
	}
	var quoted plainPacket
	if u.carries == datagrams {
		quoted = appendDatagram(nil, d.Remote, d.Local, nil)
	} else {
		quoted = appendEcho(nil, echoRequests, d.Remote, d.Local, d.Payload[:min(2, len(d.Payload))])
	}
	code4, code6 := header.ICMPv4HostUnreachable, header.ICMPv6AddressUnreachable
	if why == Prohibited {
		code4, code6 = header.ICMPv4AdminProhibited, header.ICMPv6Prohibited
	}
	p := datagramPackets.Get().(*packet)
	built := appendIP(p.datagram[:0], icmpFor(sender), from, sender, header.ICMPv4MinimumSize, quoted)
	built.sealICMP(header.ICMPv4DstUnreachable, code4, header.ICMPv6DstUnreachable, code6)
	s.link.sendRefusal(p, built, sender)
}

// sendRefusal queues all of one sender's refusals as one flow, so that the
// answers to a flood crowd out only each other.
func (l *link) sendRefusal(p *packet, built plainPacket, to netip.Addr) {
	p.datagram, p.count = built, 1
	l.queue.push(datagramHash(netip.AddrPort{}, netip.AddrPortFrom(to, 0)), p)
}

func isUnicast(addr netip.Addr) bool {
	return !addr.IsMulticast() && !addr.IsUnspecified() && addr != netip.AddrFrom4([4]byte{255, 255, 255, 255})
}

// A rejectLimiter holds, for the senders that hash to each entry, when their
// allowance will be whole again.
type rejectLimiter [256]atomic.Int64

var rejectSeed = maphash.MakeSeed()

func (l *rejectLimiter) allow(sender netip.Addr, now time.Duration) bool {
	entry := &l[maphash.Comparable(rejectSeed, sender.As16())%uint64(len(l))]
	whole := entry.Load()
	next := max(time.Duration(whole), now) + rejectEvery
	return next-now <= rejectBurst*rejectEvery && entry.CompareAndSwap(whole, int64(next))
}
