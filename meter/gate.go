package meter

import (
	"context"
	"math"
	"net"
	"os"
	"sync/atomic"
	"time"
)

// Gate meters one flow: a TCP stream or a UDP association.
//
// A stream calls Pass when it has bytes ready, moves at most the grant, calls
// Refund for what it did not use and Charge for what moved. An association calls
// TryDatagram or PassDatagram, and then ChargeDatagram or Refund.
//
// One goroutine at a time may pass in each direction; every other method may be
// called from anywhere. Once the lease has ended, passing fails with its cause;
// over quota, with an ErrQuota; after Close, with net.ErrClosed. Charging
// always counts, so the last bytes of a flow are billed.
type Gate struct {
	lease  context.Context
	user   *UserCounter
	closed atomic.Bool

	payload  [2]atomic.Uint64
	debited  [2]atomic.Bool // the last grant came out of a bucket
	reserved [2]reservation

	// Guarded by the tree's lock, and made when first needed.
	lanes [2]*lane
	run   *run
}

// NewGate returns the gate of a new flow of user. Its waits end when lease does.
// The caller must Close it.
func NewGate(lease context.Context, user *UserCounter) *Gate {
	return &Gate{lease: lease, user: user}
}

// Limited reports whether a rate applies to dir, in which case Pass should be
// told how many bytes are really ready: small transfers go first.
func (g *Gate) Limited(dir Direction) bool { return g.user.path.Load().limited[dir] }

// Pass waits until the stream may transfer, and returns how many of the want
// bytes it may move: at least one, unless want is zero. The grant is debited.
// Near the end of a quota it can be less than want even if dir is not Limited.
func (g *Gate) Pass(dir Direction, want int) (granted int, err error) {
	return g.passStream(dir, want, nil)
}

func (g *Gate) passStream(dir Direction, want int, timeout <-chan struct{}) (int, error) {
	g.reserved[dir].release(math.MaxInt)
	if want <= 0 {
		return 0, g.refusal()
	}
	granted, err := g.pass(dir, want, false, timeout)
	p := g.user.path.Load()
	if err != nil || len(p.quotas) == 0 {
		return granted, err
	}
	room := g.reserved[dir].take(p, granted)
	g.refundBuckets(dir, granted-room)
	if g.closed.Load() { // Close may have missed the reservation
		g.reserved[dir].release(math.MaxInt)
	}
	return room, nil
}

// Refund returns n bytes of the last grant, which did not move.
func (g *Gate) Refund(dir Direction, n int) {
	g.reserved[dir].release(n)
	g.refundBuckets(dir, n)
}

// Charge bills n bytes of payload that moved under a grant.
func (g *Gate) Charge(dir Direction, n int) {
	if n > 0 {
		g.payload[dir].Add(uint64(n))
		g.user.count(dir, uint64(n), 0)
		g.reserved[dir].release(n)
	}
}

// TryDatagram is PassDatagram that reports false rather than wait or fail. It
// takes no turn that belongs to a waiting flow, so on a full link an association
// gets its share only if it falls back on PassDatagram.
func (g *Gate) TryDatagram(dir Direction, size int) bool {
	if g.refusal() != nil {
		return false
	}
	if !g.needsBuckets(dir) {
		return true
	}
	t := g.user.tree
	now := t.lock()
	defer t.unlock()
	l := g.laneLocked(dir)
	if l.waiting() {
		return false
	}
	l.want, l.whole = max(size, 0), true
	_, ok := t.allocator.admit(l, now)
	return ok
}

// PassDatagram waits until a datagram may go, and debits it whole. Its size is
// raw: the payload plus the headers that carry it.
func (g *Gate) PassDatagram(dir Direction, size int) error {
	_, err := g.pass(dir, max(size, 0), true, nil)
	return err
}

// ChargeDatagram counts a datagram that moved after passing. Only the payload is billed.
func (g *Gate) ChargeDatagram(dir Direction, payload, overhead int) {
	g.payload[dir].Add(uint64(max(payload, 0)))
	g.user.count(dir, uint64(max(payload, 0)), uint64(max(overhead, 0)))
}

// ChargeOverhead counts and debits n raw bytes that moved without passing, such
// as a proxy handshake. It never waits, and bills nothing.
func (g *Gate) ChargeOverhead(dir Direction, n int) {
	if n <= 0 {
		return
	}
	g.user.count(dir, 0, uint64(n))
	if g.user.path.Load().debited[dir] {
		t := g.user.tree
		now := t.lock()
		defer t.unlock()
		t.allocator.charge(g.laneLocked(dir), n, now)
	}
}

// Totals returns the payload that this flow has moved.
func (g *Gate) Totals() (up, down uint64) { return g.payload[Up].Load(), g.payload[Down].Load() }

// Close ends the flow's waits and frees its run slot and serve slots. It never
// waits, and may be called more than once.
func (g *Gate) Close() {
	if g.closed.Swap(true) {
		return
	}
	t := g.user.tree
	now := t.lock()
	defer t.unlock()
	for _, dir := range directions {
		g.reserved[dir].release(math.MaxInt)
		if l := g.lanes[dir]; l != nil && t.abandonLocked(l, now) {
			l.result <- closedGrant
		}
	}
	t.leaveSlotsLocked(g, now)
	if g.run != nil {
		t.queue.leave(g.run, now)
	}
}

func (g *Gate) moved() uint64 { return g.payload[Up].Load() + g.payload[Down].Load() }

// refusal returns why the flow may move nothing more, if so.
func (g *Gate) refusal() error {
	switch {
	case g.lease.Err() != nil:
		return context.Cause(g.lease)
	case g.closed.Load():
		return net.ErrClosed
	}
	return g.user.OverQuota()
}

// needsBuckets reports whether the next grant is debited, and notes that for Refund.
func (g *Gate) needsBuckets(dir Direction) bool {
	debited := g.user.path.Load().debited[dir]
	if g.debited[dir].Load() != debited {
		g.debited[dir].Store(debited)
	}
	return debited
}

func (g *Gate) refundBuckets(dir Direction, n int) {
	if n <= 0 || !g.debited[dir].Load() {
		return
	}
	t := g.user.tree
	now := t.lock()
	defer t.unlock()
	t.allocator.charge(g.laneLocked(dir), -n, now)
	t.allocator.dispatch(now)
}

func (g *Gate) laneLocked(dir Direction) *lane {
	if g.lanes[dir] == nil {
		g.lanes[dir] = &lane{gate: g, dir: dir, result: make(chan int, 1)}
	}
	return g.lanes[dir]
}

func (g *Gate) pass(dir Direction, want int, whole bool, timeout <-chan struct{}) (int, error) {
	if err := g.refusal(); err != nil {
		return 0, err
	}
	if !g.needsBuckets(dir) {
		return want, nil
	}
	granted, waiter := g.request(dir, want, whole)
	if waiter != nil {
		select {
		case granted = <-waiter.result:
		case <-g.lease.Done():
			granted = g.giveUp(waiter)
		case <-timeout:
			if granted = g.giveUp(waiter); granted == 0 {
				return 0, os.ErrDeadlineExceeded
			}
		}
	}
	if err := g.refusal(); err != nil {
		g.refundBuckets(dir, granted)
		return 0, err
	}
	return granted, nil
}

// request returns a grant, or the lane on which to wait for one.
func (g *Gate) request(dir Direction, want int, whole bool) (granted int, waiter *lane) {
	t := g.user.tree
	now := t.lock()
	defer t.unlock()
	if g.closed.Load() {
		return closedGrant, nil
	}
	l := g.laneLocked(dir)
	l.want, l.whole = want, whole
	l.noteRequest(now)
	if !whole && t.pauseLocked(l, now) {
		return 0, l
	}
	if granted, ok := t.allocator.admit(l, now); ok {
		return granted, nil
	}
	t.allocator.enqueue(l, now)
	return 0, l
}

// giveUp ends a wait, and returns the result if one had come meanwhile.
func (g *Gate) giveUp(l *lane) int {
	t := g.user.tree
	now := t.lock()
	defer t.unlock()
	if t.abandonLocked(l, now) {
		return 0
	}
	return <-l.result
}

// abandonLocked takes l out of whatever it waits in, and reports whether it waited.
func (t *Tree) abandonLocked(l *lane, now time.Duration) bool {
	switch {
	case l.pausedAt != nil:
		l.unpause()
	case l.claim.queued():
		t.allocator.withdraw(l, now)
	default:
		return false
	}
	return true
}
