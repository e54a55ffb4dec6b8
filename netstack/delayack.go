package netstack

import (
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

const (
	ackDelay = 2 * time.Millisecond
	// An acknowledgement of this much or more keeps a stream moving, and goes at once.
	bulkAck = 1000
)

// An ackDelayer holds back the bare acknowledgement of a small message for a
// moment, and drops it if the connection sends something else meanwhile. gVisor
// acknowledges everything at once, which doubles the packets of a short exchange,
// and so the wake-ups at both ends.
type ackDelayer struct {
	queue *fairQueue

	mu      sync.Mutex
	holders []*sender
	timer   *time.Timer // runs while holders is not empty
}

// ackState is a connection's part, guarded by the delayer's lock.
type ackState struct {
	held   *packet
	listed bool
	last   uint32
	// The end of a handshake is never held: a gVisor server loses 200 ms when
	// data ends it instead.
	open bool
}

func newAckDelayer(queue *fairQueue) *ackDelayer {
	d := &ackDelayer{queue: queue}
	d.timer = time.AfterFunc(time.Hour, d.flush)
	d.timer.Stop()
	return d
}

// hold reports whether it has taken p, a segment of s.
func (d *ackDelayer) hold(s *sender, p *packet) bool {
	tcp := header.TCP(p.gvisor.TransportHeader().Slice())
	d.mu.Lock()
	defer d.mu.Unlock()
	advance := tcp.AckNumber() - s.ack.last
	// One that repeats the last tells of a loss or a new window, and a second in
	// a row means that more is coming in.
	lazy := isBareAck(p.gvisor, tcp) && s.ack.held == nil && s.ack.open && 0 < advance && advance < bulkAck
	s.ack.last, s.ack.open = tcp.AckNumber(), tcp.Flags().Contains(header.TCPFlagAck)
	if s.ack.held != nil {
		s.ack.held.release()
		s.ack.held = nil
	}
	if !lazy {
		return false
	}
	if s.ack.held = p; !s.ack.listed {
		if s.ack.listed, d.holders = true, append(d.holders, s); len(d.holders) == 1 {
			d.timer.Reset(ackDelay)
		}
	}
	return true
}

// isBareAck allows no option but timestamps, so none with SACK blocks.
func isBareAck(buffer *stack.PacketBuffer, tcp header.TCP) bool {
	const timestamps = 12
	return tcp.Flags() == header.TCPFlagAck && buffer.Data().Size() == 0 && len(tcp) <= header.TCPMinimumSize+timestamps
}

func (d *ackDelayer) flush() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.holders {
		if p := s.ack.held; p != nil {
			d.queue.push(p.gvisor.Hash, p)
		}
		s.ack.held, s.ack.listed = nil, false
	}
	clear(d.holders)
	d.holders = d.holders[:0]
}
