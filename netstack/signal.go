package netstack

import (
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// A signal wakes the one goroutine that waits on a direction of a connection,
// for an event or for its deadline. A wake-up may be stale, so the waiter checks
// its condition again.
type signal struct {
	ready    chan struct{}
	deadline atomic.Int64 // by sinceEpoch; zero is none

	mu    sync.Mutex
	timer *time.Timer
}

func (s *signal) init() { s.ready = make(chan struct{}, 1) }

func (s *signal) notify() {
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

func (s *signal) expired() error {
	if deadline := s.deadline.Load(); deadline != 0 && sinceEpoch() >= time.Duration(deadline) {
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (s *signal) setDeadline(t time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.IsZero() {
		if s.deadline.Store(0); s.timer != nil {
			s.timer.Stop()
		}
		return
	}
	deadline := max(1, t.Sub(epoch))
	s.deadline.Store(int64(deadline))
	if s.timer == nil {
		s.timer = time.AfterFunc(deadline-sinceEpoch(), s.notify)
	} else {
		s.timer.Reset(deadline - sinceEpoch())
	}
}

func (s *signal) stop() {
	s.setDeadline(time.Time{})
	s.notify()
}
