package meter

import "time"

// alarm runs one of a tree's jobs, under its lock, at a time on its clock. A job
// sets its alarm again only while it has work, so an idle tree sleeps.
type alarm struct {
	tree *Tree
	ring func(now time.Duration)

	timer *time.Timer
	armed bool
	at    time.Duration
}

// set makes the alarm ring no later than at.
func (a *alarm) set(at, now time.Duration) {
	if a.armed && a.at <= at {
		return
	}
	a.armed, a.at = true, at
	if a.timer == nil {
		a.timer = time.AfterFunc(at-now, a.fire)
	} else {
		a.timer.Reset(at - now)
	}
}

func (a *alarm) stop() {
	if a.armed {
		a.armed = false
		a.timer.Stop()
	}
}

func (a *alarm) fire() {
	now := a.tree.lock()
	defer a.tree.unlock()
	if a.armed {
		a.armed = false
		a.ring(now)
	}
}
