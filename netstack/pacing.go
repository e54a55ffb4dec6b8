package netstack

import (
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
)

const (
	// Below minPacedRoundTrip a window is small, and timers are too coarse.
	minPacedRoundTrip = 8 * time.Millisecond
	// A window under minPacedWindow packets fits any socket as one burst.
	minPacedWindow = 64
	// pacingBurst is how much lateness a paced flow may make up for at once.
	// Go's timers fire up to a millisecond late.
	pacingBurst = 1500 * time.Microsecond
)

// A pacer spreads a connection's window over its round trip. gVisor sends all
// that an acknowledgement allows at once; a far end without root has room for a
// few hundred KiB, and each overflow halves the window.
type pacer struct {
	perPacket atomic.Int64 // a time.Duration; zero is unpaced
}

// update allows more than a window each round trip, so that the window and not
// the pace stays the limit.
func (p *pacer) update(info tcpip.TCPInfoOption, leastRoundTrip time.Duration) {
	gain := 1.25
	if info.SndCwnd < info.SndSsthresh {
		gain = 2 // slow start
	}
	if leastRoundTrip < minPacedRoundTrip || info.SndCwnd < minPacedWindow {
		p.perPacket.Store(0)
		return
	}
	p.perPacket.Store(int64(float64(leastRoundTrip) / (gain * float64(info.SndCwnd))))
}
