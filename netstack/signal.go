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
	deadline atomic.Pointer[time.Time]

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
	if deadline := s.deadline.Load(); deadline != nil && time.Until(*deadline) <= 0 {
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (s *signal) setDeadline(t time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
	if t.IsZero() {
		s.deadline.Store(nil)
		return
	}
	s.deadline.Store(new(t))
	s.timer = time.AfterFunc(time.Until(t), s.notify)
}

func (s *signal) stop() {
	s.setDeadline(time.Time{})
	s.notify()
}
