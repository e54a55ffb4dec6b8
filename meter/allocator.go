package meter

import (
	"cmp"
	"slices"
	"time"
)

// A transfer under a limit goes through these steps, all under the tree's lock:
//
//	admit     it goes at once if nothing on its path is in debt
//	enqueue   or its lane joins its user's queue
//	offer     a node with waiters and no debt joins the queue above it; one in
//	          debt leaves that queue and sleeps until the debt is repaid
//	dispatch  whatever reaches the top is granted, best claim first
//
// Each step costs the depth of the path times the logarithm of those waiting.

// Timers fire late, so one dispatch hands out several grants, and a user with
// thirty flows has a taker for each while a user with one does not. To even that
// out, a transfer that is first in line and was passed over, or is small, may
// start on a contended bucket whose debt is no longer than this. Small ones reach
// further, so that bulk flows cannot use the margin up.
const (
	overdraft      = 80 * time.Millisecond
	smallOverdraft = 100 * time.Millisecond
)

// allocator decides whose transfer goes next.
type allocator struct {
	top      *node // above the root and above every node that ignores its parent
	sleepers claims
	alarm    alarm
	serial   uint64
}

// lane is one direction of a flow under a limit.
type lane struct {
	gate     *Gate
	dir      Direction
	standing standing
	claim    claim
	served   bool // ever

	want     int
	whole    bool     // want cannot be cut
	result   chan int // the grant, or closedGrant; holds one
	pausedAt *node    // whose serve slots it waits for
	streak   int      // bytes in an unbroken run of bulk transfers
}

// closedGrant ends the wait of a lane whose gate was closed.
const closedGrant = -1

func (l *lane) user() *node   { return l.gate.user.node }
func (l *lane) rival() rival  { return rival{&l.standing, l.user(), l.dir, 1} }
func (l *lane) small() bool   { return l.want < l.user().turn(l.dir) }
func (l *lane) waiting() bool { return l.claim.queued() || l.pausedAt != nil }

func (a *allocator) next() uint64 {
	a.serial++
	return a.serial
}

// admit grants l's transfer if it need not wait.
func (a *allocator) admit(l *lane, now time.Duration) (granted int, ok bool) {
	if a.sleeperDue(now) {
		a.dispatch(now) // the alarm is late, and those who waited come first
	}
	a.arrive(l, now)

	child, small := l.rival(), l.small()
	first, owed := true, false
	for n := range l.user().competing {
		first, owed = first && child.leads(small), owed || child.owed()
		if debt := n.delay(l.dir, now); debt > 0 && (!first || debt > n.share.margin(small, owed, now)) {
			return 0, false
		}
		child = n.rival(l.dir)
	}
	return a.grant(l, now), true
}

// arrive settles the standing of l, and of each level that had nobody waiting.
func (a *allocator) arrive(l *lane, now time.Duration) {
	l.rival().settle(true, now)
	for n := range l.user().competing {
		n.rival(l.dir).settle(n.share.waiting == 0, now)
	}
}

// margin returns the debt on which a transfer that is first in line may start.
func (s *share) margin(small, owed bool, now time.Duration) time.Duration {
	passedOver := owed && s.contended(now)
	switch {
	case small && (passedOver || s.waiting > 0):
		return smallOverdraft
	case passedOver:
		return overdraft
	default:
		return 0
	}
}

func (a *allocator) grant(l *lane, now time.Duration) int {
	user, bytes := l.user(), l.want
	if !l.whole {
		bytes = user.clamp(l.dir, bytes, now)
	}
	a.charge(l, bytes, now)
	if !l.served && user.share.contended(now) {
		// New flows start at the clock. If they did not also move it, a steady
		// supply of them would starve the old ones.
		*l.rival().clock() += int64(bytes / (user.share.waiting + 1))
	}
	l.served = true
	l.noteGrant(bytes)
	return bytes
}

// charge debits bytes to l's path and standing, or refunds them if negative.
func (a *allocator) charge(l *lane, bytes int, now time.Duration) {
	user, small := l.user(), l.small()
	user.debit(l.dir, bytes, now)
	l.rival().advance(bytes, small, now)
	for n := range user.competing {
		n.rival(l.dir).advance(bytes, small, now)
	}
	a.offer(user, now)
}

func (a *allocator) enqueue(l *lane, now time.Duration) {
	l.rival().settle(false, now)
	small := l.small()
	l.claim = claim{key: l.rival().key(small), order: a.next(), small: small, lane: l}
	l.user().share.queues[l.dir].put(&l.claim)
	for n := range l.user().competing {
		n.share.waiting++
	}
	a.offer(l.user(), now)
}

// dequeue takes l out of its user's queue. The caller offers the user again.
func (a *allocator) dequeue(l *lane, now time.Duration) {
	l.user().share.queues[l.dir].drop(&l.claim)
	for n := range l.user().competing {
		if n.share.waiting--; n.share.waiting > 0 {
			n.share.crowdedUntil = now + absence
		}
	}
}

func (a *allocator) withdraw(l *lane, now time.Duration) {
	a.dequeue(l, now)
	a.offer(l.user(), now)
}

// withdrawAll empties every queue, and returns the lanes in order of arrival.
func (a *allocator) withdrawAll(now time.Duration) []*lane {
	var lanes []*lane
	var empty func(n *node)
	empty = func(n *node) {
		for _, dir := range directions {
			for queue := &n.share.queues[dir]; len(*queue) > 0; {
				if c := (*queue)[0]; c.lane != nil {
					lanes = append(lanes, c.lane)
					a.withdraw(c.lane, now)
				} else {
					empty(c.node)
				}
			}
		}
	}
	for empty(a.top); len(a.sleepers) > 0; empty(a.top) {
		empty(a.sleepers[0].node)
	}
	slices.SortFunc(lanes, func(x, y *lane) int { return cmp.Compare(x.claim.order, y.claim.order) })
	return lanes
}

// offer brings the claims of from and its ancestors up to date.
func (a *allocator) offer(from *node, now time.Duration) {
	for n := range from.competing {
		s := &n.share
		var sleep time.Duration
		for _, dir := range directions {
			c, queue := &s.claims[dir], &n.above.share.queues[dir]
			if len(s.queues[dir]) == 0 {
				queue.drop(c)
				continue
			}
			if debt := n.delay(dir, now); debt > 0 {
				queue.drop(c)
				sleep = min(cmp.Or(sleep, debt), debt)
				continue
			}
			r := n.rival(dir)
			r.settle(false, now)
			best := s.queues[dir][0]
			c.key, c.small, c.order = r.key(best.small), best.small, best.order
			queue.put(c)
		}
		if sleep == 0 {
			a.sleepers.drop(&s.sleep)
			continue
		}
		s.sleep.key = int64(now + sleep)
		a.sleepers.put(&s.sleep)
	}
	a.setAlarm(now)
}

func (a *allocator) sleeperDue(now time.Duration) bool {
	return len(a.sleepers) > 0 && a.sleepers[0].key <= int64(now)
}

func (a *allocator) setAlarm(now time.Duration) {
	if len(a.sleepers) > 0 {
		a.alarm.set(time.Duration(a.sleepers[0].key), now)
	}
}

// dispatch grants every waiting transfer that can go.
func (a *allocator) dispatch(now time.Duration) {
	for a.sleeperDue(now) {
		a.offer(a.sleepers[0].node, now)
	}
	for l := a.pick(); l != nil; l = a.pick() {
		a.dequeue(l, now)
		l.result <- a.grant(l, now)
	}
	a.setAlarm(now)
}

// pick follows the best claims down from the top, to a lane or to nothing.
func (a *allocator) pick() *lane {
	n, dir := a.top, Up
	open := [2]bool{len(n.share.queues[Up]) > 0, len(n.share.queues[Down]) > 0}
	for {
		switch {
		case open[Up] && open[Down]:
			dir = n.choose(dir)
		case open[Up]:
			dir = Up
		case open[Down]:
			dir = Down
		default:
			return nil
		}
		c := n.share.queues[dir][0]
		if c.lane != nil {
			return c.lane
		}
		n = c.node
		open = [2]bool{open[Up] && n.share.claims[Up].queued(), open[Down] && n.share.claims[Down].queued()}
	}
}
