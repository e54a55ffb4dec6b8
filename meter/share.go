package meter

import (
	"math"
	"time"
)

// Siblings share by start-time fair queuing. Each has a tag, which advances by
// the bytes it is granted times its stride; the lowest tag goes next; and the
// parent's clock follows the tags it serves. The same rule orders groups, users,
// and a user's flows.
const (
	// A bulk flow is in no queue while it moves its grant, so others may be
	// served out of order meanwhile. It keeps up to creditTurns of what it is
	// then owed, unless it stays away for longer than absence.
	creditTurns = 24
	absence     = 250 * time.Millisecond

	// A transfer of less than a turn sorts as if its tag were this much lower. It
	// pays in full, so it gains latency and no bandwidth.
	headStartTurns = 3

	// How far one direction may lead the other on a rate that they share, and how
	// much of the balance the leader leaves while the other waits.
	skewTurns    = 4
	reserveTurns = 4
)

// share is a node's state as a parent that serves and as a child that competes.
type share struct {
	// split is set under a limit for one direction. The directions then have
	// their own clocks and tags, so that downloading costs no share of the uplink.
	split  bool
	epoch  uint64 // changes when tags stop being comparable with clock
	clock  [2]int64
	skew   int64 // bytes up less bytes down, recently
	queues [2]claims

	standing [2]standing
	claims   [2]claim // in above's queues while this node could be served

	waiting      int           // lanes queued at or below this node
	crowdedUntil time.Duration // until when two of them count as recent
	sleep        claim         // among the sleepers while it has waiters and is in debt
}

func (s *share) init(n *node) {
	for _, dir := range directions {
		s.claims[dir].node = n
	}
	s.sleep.node = n
}

// standing is a child's progress on its parent's clock.
type standing struct {
	tag      int64
	epoch    uint64
	servedAt time.Duration
}

// rival is a child as its parent sees it, in one direction.
type rival struct {
	*standing
	parent *node
	dir    Direction
	stride int64
}

func (n *node) rival(dir Direction) rival {
	return rival{&n.share.standing[n.above.share.class(dir)], n.above, dir, n.priority.stride()}
}

func (s *share) class(dir Direction) Direction {
	if s.split {
		return dir
	}
	return Up
}

func (r rival) clock() *int64 { return &r.parent.share.clock[r.parent.share.class(r.dir)] }

func (r rival) turns(n int64) int64 { return n * int64(r.parent.turn(r.dir)) * r.stride }

// settle drops the credit that r may not keep.
func (r rival) settle(arriving bool, now time.Duration) {
	clock := *r.clock()
	switch {
	case r.epoch != r.parent.share.epoch:
		*r.standing = standing{tag: clock, epoch: r.parent.share.epoch, servedAt: now}
	case arriving && now-r.servedAt > absence:
		r.tag = max(r.tag, clock)
	default:
		r.tag = max(r.tag, clock-r.turns(creditTurns))
	}
}

func (r rival) key(small bool) int64 {
	if small {
		return r.tag - r.turns(headStartTurns)
	}
	return r.tag
}

// owed reports whether a sibling was served when it was r's turn.
func (r rival) owed() bool { return r.tag < *r.clock() }

// contended reports whether transfers below this node compete, or just did.
func (s *share) contended(now time.Duration) bool { return s.waiting > 0 || now < s.crowdedUntil }

// advance records bytes granted to r, or refunded if negative. Bytes that nobody
// else wanted, such as a full bucket's, put r in nobody's debt.
func (r rival) advance(bytes int, small bool, now time.Duration) {
	r.settle(false, now)
	if bytes > 0 {
		r.servedAt = now
	}
	if !r.parent.share.contended(now) {
		return
	}
	if bytes > 0 {
		*r.clock() = max(*r.clock(), min(r.key(small), r.bestWaiting()))
	}
	r.tag += int64(bytes) * r.stride

	s, bound := &r.parent.share, r.parent.maxSkew()
	if r.dir == Down {
		bytes = -bytes
	}
	s.skew = min(max(s.skew+int64(bytes), -bound), bound)
}

func (n *node) maxSkew() int64 { return skewTurns * int64(min(n.turn(Up), n.turn(Down))) }

// bestWaiting returns the lowest key among the claims that r competes with.
func (r rival) bestWaiting() int64 {
	s, best := &r.parent.share, int64(math.MaxInt64)
	for _, dir := range directions {
		if len(s.queues[dir]) > 0 && s.class(dir) == s.class(r.dir) {
			best = min(best, s.queues[dir][0].key)
		}
	}
	return best
}

// leads reports whether r would be served before every waiting sibling.
func (r rival) leads(small bool) bool {
	s := &r.parent.share
	hogging := r.parent.yields(r.dir) && max(s.skew, -s.skew) >= r.parent.maxSkew()
	return r.key(small) <= r.bestWaiting() && !hogging
}

// behind returns the direction that has lately moved less through a node.
func (s *share) behind() Direction {
	if s.skew > 0 {
		return Down
	}
	return Up
}

// yields reports whether dir should leave n's shared rate to the other direction.
// Without a split the two are in one order, and neither needs to.
func (n *node) yields(dir Direction) bool {
	s, other := &n.share, dir.opposite()
	return s.split && n.both.rate != 0 && len(s.queues[other]) > 0 && s.behind() == other
}

// reserve returns the balance, as time at n's shared rate, that dir must leave.
// It costs a direction that yields no bandwidth, and keeps the rate open for the
// other, whose turn at a busy link above may come at any moment.
func (n *node) reserve(dir Direction) time.Duration {
	if !n.yields(dir) {
		return 0
	}
	return min(n.both.rate.timeFor(reserveTurns*float64(n.turn(dir))), burst/2)
}

// delay returns how long n holds a direction back.
func (n *node) delay(dir Direction, now time.Duration) time.Duration {
	return max(n.both.debt(now-n.reserve(dir)), n.each[dir].debt(now))
}

// choose returns the direction to serve when both are open, given the one for
// which n was picked.
func (n *node) choose(picked Direction) Direction {
	switch s := &n.share; {
	case s.split && n.above.share.split:
		return picked // the other would jump its queue above
	case s.split:
		return s.behind()
	case s.queues[Down][0].before(s.queues[Up][0]):
		return Down
	default:
		return Up
	}
}
