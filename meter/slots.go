package meter

import (
	"slices"
	"time"
)

const (
	slotRotation = 10 * time.Second
	slotReview   = 250 * time.Millisecond // how soon paused flows get bandwidth that the served leave
	slotIdle     = time.Second            // a flow silent for this long is no longer bulk
	bulkStreak   = 16 << 10               // so a page or a redrawn screen is never paused
	nearlyEmpty  = 250 * time.Millisecond // a bucket with less than this of its rate is saturated
)

// serveSlots is the state of a node's ServeSlots.
type serveSlots struct {
	seats    []seat  // oldest first
	paused   []*lane // longest wait first
	rotateAt time.Duration
}

// seat is a serve slot in use.
type seat struct {
	gate  *Gate
	start uint64 // the flow's payload at the last rotation
}

func (s seat) moved() uint64 { return s.gate.moved() - s.start }

// noteRequest ends l's run of bulk transfers unless this request continues it.
func (l *lane) noteRequest(now time.Duration) {
	if l.want < minTurn || now-l.standing.servedAt > slotIdle {
		l.streak = 0
	}
}

func (l *lane) noteGrant(bytes int) { l.streak = min(l.streak+bytes, bulkStreak) }

// bulk reports whether l is moving a download or upload now.
func (l *lane) bulk(now time.Duration) bool {
	return l != nil && l.streak >= bulkStreak && (l.waiting() || now-l.standing.servedAt <= slotIdle)
}

func (n *node) saturated(dir Direction, now time.Duration) bool {
	for m := range n.competing {
		if m.debt(dir, now-nearlyEmpty) > 0 {
			return true
		}
	}
	return false
}

// pauseLocked gives a bulk stream the serve slots it needs, or pauses it at the
// first node that has none left.
func (t *Tree) pauseLocked(l *lane, now time.Duration) (paused bool) {
	if l.streak < bulkStreak {
		return false
	}
	for n := range l.user().competing {
		s := &n.slots
		if n.limits.ServeSlots == 0 || !n.saturated(l.dir, now) || s.seatOf(l.gate) >= 0 {
			continue
		}
		if _, ok := t.served[n]; !ok {
			t.served[n] = struct{}{}
			s.rotateAt = now + slotRotation
			t.slotsAlarm.set(now+slotReview, now)
		}
		if len(s.seats) >= n.limits.ServeSlots {
			s.paused, l.pausedAt = append(s.paused, l), n
			return true
		}
		s.seats = append(s.seats, seat{l.gate, l.gate.moved()})
	}
	return false
}

func (s *serveSlots) seatOf(g *Gate) int {
	return slices.IndexFunc(s.seats, func(s seat) bool { return s.gate == g })
}

func (l *lane) unpause() {
	s := &l.pausedAt.slots
	s.paused = slices.DeleteFunc(s.paused, func(other *lane) bool { return other == l })
	l.pausedAt = nil
}

// leaveSlotsLocked hands the slots of a closed flow on.
func (t *Tree) leaveSlotsLocked(g *Gate, now time.Duration) {
	for n := range g.user.node.competing {
		if i := n.slots.seatOf(g); i >= 0 {
			n.slots.seats = slices.Delete(n.slots.seats, i, i+1)
			t.resumeLocked(n, now)
		}
	}
}

// resumeLocked lets n's paused flows ask again, longest wait first.
func (t *Tree) resumeLocked(n *node, now time.Duration) {
	paused := n.slots.paused
	n.slots.paused = nil
	for _, l := range paused {
		l.pausedAt = nil
		if !t.pauseLocked(l, now) {
			t.allocator.arrive(l, now) // a pause earns no credit
			t.allocator.enqueue(l, now)
		}
	}
	t.allocator.dispatch(now)
}

func (t *Tree) reviewSlotsLocked(now time.Duration) {
	for n := range t.served {
		s := &n.slots
		s.seats = slices.DeleteFunc(s.seats, func(s seat) bool {
			return !s.gate.lanes[Up].bulk(now) && !s.gate.lanes[Down].bulk(now)
		})
		s.seats = s.seats[:min(len(s.seats), n.limits.ServeSlots)]
		if now >= s.rotateAt {
			s.rotate(now)
		}
		t.resumeLocked(n, now)
		if len(s.seats) == 0 && len(s.paused) == 0 {
			delete(t.served, n)
		}
	}
	if len(t.served) > 0 {
		t.slotsAlarm.set(now+slotReview, now)
	}
}

// rotate frees the slot that was used least, for the flow paused longest.
func (s *serveSlots) rotate(now time.Duration) {
	s.rotateAt = now + slotRotation
	if len(s.paused) > 0 && len(s.seats) > 0 {
		worst := 0
		for i, seat := range s.seats {
			if seat.moved() <= s.seats[worst].moved() {
				worst = i
			}
		}
		s.seats = slices.Delete(s.seats, worst, worst+1)
	}
	for i := range s.seats {
		s.seats[i].start = s.seats[i].gate.moved()
	}
}
