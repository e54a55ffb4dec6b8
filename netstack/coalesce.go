package netstack

import (
	"bytes"

	"gvisor.dev/gvisor/pkg/buffer"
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
	if !isTCP {
		mendICMPError(data)
	}
	// WireGuard vouches only for the last hop. Each packet is verified by itself, since
	// under one checksum for the run, damage to two of them could cancel out.
	verified := isTCP && first.intact()
	count, size := 1, len(data)
	for last := first; verified && count < len(bufs); count++ {
		next, ok := asSegment(bufs[count][offset:])
		if !ok || !last.continuedBy(next) || size+len(next.payload()) > maxCoalesced || !next.intact() {
			break
		}
		last, size = next, size+len(next.payload())
	}

	var contents buffer.Buffer
	if count == 1 {
		contents = buffer.MakeWithData(data)
	} else {
		contents = first.join(bufs[:count], offset, size)
	}
	packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: contents})
	packet.NetworkProtocolNumber, packet.RXChecksumValidated = protocol, verified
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

func (s segment) intact() bool { return s.ip.transportSum(header.TCPProtocolNumber) == 0xffff }

// join makes one packet of size bytes from a run that s begins. It has no TCP checksum.
func (s segment) join(run [][]byte, offset, size int) buffer.Buffer {
	payload := buffer.NewViewSize(size - s.headers)
	rest := payload.AsSlice()
	for _, next := range run {
		rest = rest[copy(rest, next[offset+s.headers:]):]
	}
	// The headers get a block of their own, since gVisor copies the whole block
	// that holds them.
	headers := buffer.NewViewWithData(s.ip[:s.headers])
	plainPacket(headers.AsSlice()).sealLength(size)
	joined, tail := buffer.MakeWithView(headers), buffer.MakeWithView(payload)
	joined.Merge(&tail)
	return joined
}

// continuedBy reports whether next carries the bytes after s and says nothing
// else new. PSH may differ, since gVisor delivers at once either way.
func (s segment) continuedBy(next segment) bool {
	const ports, ackAndOffset, options = 4, 8, header.TCPMinimumSize
	return len(s.payload()) > 0 && len(next.payload()) > 0 &&
		s.tcp.Flags()&^header.TCPFlagPsh == header.TCPFlagAck &&
		next.tcp.Flags()&^header.TCPFlagPsh == header.TCPFlagAck &&
		next.tcp.SequenceNumber() == s.tcp.SequenceNumber()+uint32(len(s.payload())) &&
		next.tcp.WindowSize() == s.tcp.WindowSize() &&
		bytes.Equal(s.ip.addresses(), next.ip.addresses()) &&
		bytes.Equal(s.tcp[:ports], next.tcp[:ports]) &&
		bytes.Equal(s.tcp[ackAndOffset:ackAndOffset+5], next.tcp[ackAndOffset:ackAndOffset+5]) &&
		bytes.Equal(s.tcp[options:s.tcp.DataOffset()], next.tcp[options:next.tcp.DataOffset()])
}
