package netstack

import (
	"bytes"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

const maxCoalesced = 1<<16 - 1

// coalesce returns the first packet of bufs, joined with those after it that
// continue the same TCP stream, and how many it took. A packet that is not IP
// gives nil.
//
// Each packet has to be copied out of the device's buffers anyway. Copying a
// run into one block, where gVisor's own GRO would chain a buffer for each
// packet, also spares the reader a walk along that chain.
func coalesce(bufs [][]byte, offset int) (*stack.PacketBuffer, int) {
	data := bufs[0][offset:]
	protocol := header.IPv4ProtocolNumber
	switch header.IPVersion(data) {
	case header.IPv4Version:
	case header.IPv6Version:
		protocol = header.IPv6ProtocolNumber
	default:
		return nil, 1
	}
	first, isTCP := asSegment(data)
	count, size := 1, len(data)
	var claimed uint16
	for last := first; isTCP && count < len(bufs); count++ {
		next, ok := asSegment(bufs[count][offset:])
		if !ok || !last.continuedBy(next) || size+len(next.payload()) > maxCoalesced {
			break
		}
		last, size, claimed = next, size+len(next.payload()), checksum.Combine(claimed, ^next.headerSum())
	}

	view := buffer.NewViewSize(size)
	joined := view.AsSlice()
	at := copy(joined, data)
	if count > 1 {
		for _, next := range bufs[1:count] {
			at += copy(joined[at:], next[offset+first.headers:])
		}
		plainPacket(joined).sealLength()
		// WireGuard vouches only for the last hop. The joined checksum is built
		// from what each packet claimed, so gVisor's one pass verifies them all.
		whole, _ := asSegment(joined)
		whole.tcp.SetChecksum(0)
		whole.tcp.SetChecksum(^checksum.Combine(whole.headerSum(), checksum.Combine(claimed, ^first.headerSum())))
	}
	packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithView(view)})
	packet.NetworkProtocolNumber = protocol
	return packet, count
}

// A segment is a plain TCP packet.
type segment struct {
	ip      plainPacket
	tcp     header.TCP
	headers int // length of both
}

func asSegment(data []byte) (segment, bool) {
	ip, ok := asPlain(data, header.TCPProtocolNumber, header.TCPMinimumSize)
	if !ok {
		return segment{}, false
	}
	tcp := header.TCP(ip.transport())
	length := int(tcp.DataOffset())
	ok = length >= header.TCPMinimumSize && length <= len(tcp)
	return segment{ip, tcp, ip.headerLength() + length}, ok
}

func (s segment) payload() []byte { return s.ip[s.headers:] }

// headerSum sums all that the checksum covers but the payload. In an intact
// segment it is the complement of the payload's sum.
func (s segment) headerSum() uint16 {
	summed := s.ip[s.ip.headerLength()-len(s.ip.addresses()) : s.headers]
	return checksum.Checksum(summed, checksum.Combine(uint16(header.TCPProtocolNumber), uint16(len(s.tcp))))
}

// continuedBy reports whether next carries the bytes after s and says nothing
// else new. PSH may differ, since gVisor delivers at once either way. Sums add up
// only at even offsets.
func (s segment) continuedBy(next segment) bool {
	const ports, ackAndOffset, options = 4, 8, header.TCPMinimumSize
	return len(s.payload()) > 0 && len(s.payload())%2 == 0 && len(next.payload()) > 0 &&
		s.tcp.Flags()&^header.TCPFlagPsh == header.TCPFlagAck &&
		next.tcp.Flags()&^header.TCPFlagPsh == header.TCPFlagAck &&
		next.tcp.SequenceNumber() == s.tcp.SequenceNumber()+uint32(len(s.payload())) &&
		next.tcp.WindowSize() == s.tcp.WindowSize() &&
		bytes.Equal(s.ip.addresses(), next.ip.addresses()) &&
		bytes.Equal(s.tcp[:ports], next.tcp[:ports]) &&
		bytes.Equal(s.tcp[ackAndOffset:ackAndOffset+5], next.tcp[ackAndOffset:ackAndOffset+5]) &&
		bytes.Equal(s.tcp[options:s.tcp.DataOffset()], next.tcp[options:next.tcp.DataOffset()])
}
