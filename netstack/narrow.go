package netstack

import (
	"encoding/binary"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// narrowFor is how long Linux, too, remembers a path's MTU.
const narrowFor = 10 * time.Minute

// Narrow tells the stack that packets above mtu bytes reach it only in
// fragments. For some minutes it asks TCP senders for no larger ones: new
// connections by their MSS, and those under way with an ICMP error.
func (s *Stack) Narrow(mtu int) {
	s.link.narrow.until.Store(int64(sinceEpoch() + narrowFor))
	s.link.narrow.mtu.Store(int64(mtu))
}

// A narrowing is the last that Narrow was told.
type narrowing struct{ mtu, until atomic.Int64 }

// current returns the MTU in force, or 0.
func (n *narrowing) current() int {
	if mtu := n.mtu.Load(); mtu > 0 && sinceEpoch() < time.Duration(n.until.Load()) {
		return int(mtu)
	}
	return 0
}

// clampMSS lowers what a SYN of ours offers. gVisor writes that option first.
func clampMSS(data []byte, mtu int) {
	s, ok := asSegment(data)
	if !ok || !s.tcp.Flags().Contains(header.TCPFlagSyn) {
		return
	}
	option, most := s.tcp.Options(), uint16(mtu-s.ip.headerLength()-header.TCPMinimumSize)
	if len(option) >= header.TCPOptionMSSLength && option[0] == header.TCPOptionMSS && binary.BigEndian.Uint16(option[2:]) > most {
		binary.BigEndian.PutUint16(option[2:], most)
		s.tcp.SetChecksum(0)
		s.tcp.SetChecksum(^s.ip.transportSum(header.TCPProtocolNumber))
	}
}

// objectToSize tells the sender of a TCP packet above mtu to send smaller ones.
// The packet itself is still delivered.
func (l *link) objectToSize(data []byte, mtu int) {
	s, ok := asSegment(data)
	if ok && !s.ip.is4() {
		mtu = max(mtu, header.IPv6MinimumMTU) // a sender ignores less
	}
	if !ok || len(data) <= mtu {
		return
	}
	remote, local := s.ip.ends()
	if !isUnicast(local.Addr()) || !l.ports.rejections.allow(remote.Addr(), sinceEpoch()) {
		return
	}
	p := datagramPackets.Get().(*packet)
	built := appendIP(p.datagram[:0], icmpFor(remote.Addr()), local.Addr(), remote.Addr(), header.ICMPv4MinimumSize, data[:s.headers])
	binary.BigEndian.PutUint16(built.transport()[6:], uint16(mtu)) // where both families have it
	built.sealICMP(header.ICMPv4DstUnreachable, header.ICMPv4FragmentationNeeded, header.ICMPv6PacketTooBig, 0)
	l.sendRefusal(p, built, remote.Addr())
}
