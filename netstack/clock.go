package netstack

import (
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
)

// minTimer is the soonest that one of TCP's timers fires. On a short path gVisor
// probes for a lost tail after 2 ms, less than a wait for a busy core, and halves
// its window for good when the probe proves needless.
const minTimer = 15 * time.Millisecond

// A coarseClock is a clock whose timers are no shorter than minTimer.
type coarseClock struct{ tcpip.Clock }

func (c coarseClock) AfterFunc(d time.Duration, f func()) tcpip.Timer {
	return coarseTimer{c.Clock.AfterFunc(max(d, minTimer), f)}
}

type coarseTimer struct{ tcpip.Timer }

func (t coarseTimer) Reset(d time.Duration) { t.Timer.Reset(max(d, minTimer)) }
