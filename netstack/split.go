package netstack

import (
	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// A splitter cuts one of gVisor's large TCP segments into packets of its MSS,
// and fills in the checksums that gVisor left to the link. Any other buffer
// comes out as one packet, unchanged.
type splitter struct {
	packet *packet // nil when there is nothing left to emit
	view   *buffer.View
	unread []byte // of view

	headers  []byte // IP and TCP; empty for a buffer that is not split
	scratch  [header.IPv6MinimumSize + header.TCPHeaderMaximumSize]byte
	mss      int
	left     int // bytes not yet emitted
	sequence uint32
	id       uint16
}

func (s *splitter) begin(p *packet) {
	views, skip := p.gvisor.AsViewList()
	s.packet, s.view, s.left = p, views.Front(), p.gvisor.Size()
	for skip >= s.view.Size() {
		skip -= s.view.Size()
		s.view = s.view.Next()
	}
	s.unread, s.headers, s.mss = s.view.AsSlice()[skip:], nil, s.left
	gso := &p.gvisor.GSOOptions
	if gso.Type == stack.GSONone {
		return
	}
	s.headers = s.scratch[:p.gvisor.HeaderSize()]
	s.read(s.headers)
	s.sequence = header.TCP(plainPacket(s.headers).transport()).SequenceNumber()
	s.id = header.IPv4(s.headers).ID()
	if gso.MSS > 0 {
		s.mss = int(gso.MSS)
	}
}

func (s *splitter) read(to []byte) {
	s.left -= len(to)
	for {
		n := copy(to, s.unread)
		if to, s.unread = to[n:], s.unread[n:]; len(to) == 0 {
			return
		}
		s.view = s.view.Next()
		s.unread = s.view.AsSlice()
	}
}

// emit writes packets until the segment or bufs ends, and returns how many.
func (s *splitter) emit(bufs [][]byte, sizes []int, offset int) (n int) {
	for ; s.packet != nil && n < len(bufs); n++ {
		payload := min(s.left, s.mss)
		sizes[n] = len(s.headers) + payload
		out := bufs[n][offset:][:sizes[n]]
		s.read(out[copy(out, s.headers):])
		if len(s.headers) > 0 {
			s.finishHeaders(out)
			s.sequence += uint32(payload)
			s.id++
		}
		if s.left == 0 {
			s.packet.release()
			s.packet, s.view, s.unread = nil, nil, nil
		}
	}
	return n
}

func (s *splitter) finishHeaders(out plainPacket) {
	if out.is4() {
		header.IPv4(out).SetID(s.id)
	}
	out.sealLength(len(out))
	tcp := header.TCP(out.transport())
	tcp.SetSequenceNumber(s.sequence)
	if s.left > 0 {
		tcp.SetFlags(uint8(tcp.Flags() &^ (header.TCPFlagFin | header.TCPFlagPsh)))
	}
	tcp.SetChecksum(0)
	tcp.SetChecksum(^out.transportSum(header.TCPProtocolNumber))
}
