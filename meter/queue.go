package meter

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	defaultQueuePerSlot = 4
	defaultQueueTimeout = 30 * time.Second
	defaultStallAfter   = 30 * time.Second
	stallCheck          = time.Second
)

// The ways in which the flow queue refuses a flow. Each is wrapped by an error
// that says whose MaxActive it was.
var (
	ErrQueueFull    = errors.New("the flow queue is full")
	ErrQueueTimeout = errors.New("the flow waited too long in the queue")
)

type queueError struct {
	kind      error // ErrQueueFull or ErrQueueTimeout
	account   Account
	maxActive int
	queued    int           // for ErrQueueFull
	waited    time.Duration // for ErrQueueTimeout
}

func (e *queueError) Error() string {
	if errors.Is(e.kind, ErrQueueFull) {
		return fmt.Sprintf("%v may run %d flows at once and %d more are waiting; raise max_active or queue_length",
			e.account, e.maxActive, e.queued)
	}
	return fmt.Sprintf("%v may run %d flows at once and no turn came in %v; raise max_active or queue_timeout",
		e.account, e.maxActive, e.waited)
}

func (e *queueError) Unwrap() error { return e.kind }

// run is a flow's dealings with the queue.
//
//	queued --> running --> done (closed, or stalled and going on without a slot)
//	   `-------------------^
type run struct {
	gate    *Gate
	state   runState
	decided chan struct{} // closed on leaving the queue; nil if it never waited

	moved   uint64 // at the last check
	movedAt time.Duration
}

type runState uint8

const (
	runDone runState = iota
	runQueued
	runRunning
)

// runCounts sums the runs at or below a node.
type runCounts struct{ running, queued int }

// flowQueue hands out run slots. Every flow is counted, capped or not, so that a
// MaxActive which is set later sees those already running.
type flowQueue struct {
	waiting []*run // in order, for all accounts
	running map[*run]struct{}
	watched map[*run]struct{} // the running ones under a MaxActive, which can stall
	alarm   alarm
}

// TryTurn takes a run slot if one is free, and reports whether the flow has had its turn.
func (g *Gate) TryTurn() bool {
	t := g.user.tree
	now := t.lock()
	defer t.unlock()
	return g.tryTurnLocked(now)
}

func (g *Gate) tryTurnLocked(now time.Duration) bool {
	if g.run == nil && !g.closed.Load() && g.user.node.fullAt() == nil {
		g.run = &run{gate: g}
		g.user.tree.queue.start(g.run, now)
	}
	return g.run != nil && g.run.state != runQueued
}

// WaitTurn waits for a run slot at every level that has a MaxActive. A stream
// calls it once, before dialling. The slot is freed by Close, or once the flow
// has moved no payload for StallAfter. It fails with ErrQueueFull or ErrQueueTimeout,
// or as Pass does.
func (g *Gate) WaitTurn() error {
	r, timeout, err := g.joinQueue()
	if r == nil {
		return cmp.Or(g.refusal(), err)
	}
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case <-r.decided:
	case <-g.lease.Done():
	case <-timer.C:
	}

	t := g.user.tree
	now := t.lock()
	defer t.unlock()
	if r.state == runQueued {
		full := g.user.node.fullAt()
		err = &queueError{kind: ErrQueueTimeout, account: full.account, maxActive: full.limits.MaxActive, waited: timeout}
		t.queue.leave(r, now)
		g.run = nil
	}
	return cmp.Or(g.refusal(), err)
}

// joinQueue returns a nil run if the flow need not wait, or cannot.
func (g *Gate) joinQueue() (r *run, timeout time.Duration, err error) {
	t := g.user.tree
	now := t.lock()
	defer t.unlock()
	if g.refusal() != nil || g.tryTurnLocked(now) {
		return nil, 0, nil
	}
	if err := g.user.node.queueFull(); err != nil {
		return nil, 0, err
	}
	for n := range g.user.node.capped {
		patience := cmp.Or(n.limits.QueueTimeout, defaultQueueTimeout)
		timeout = min(cmp.Or(timeout, patience), patience)
	}
	g.run = &run{gate: g, decided: make(chan struct{})}
	g.run.become(runQueued)
	t.queue.waiting = append(t.queue.waiting, g.run)
	return g.run, timeout, nil
}

// Position returns the flow's place, from 1, among those that wait for the same
// run slots, or 0 if it is not queued.
func (g *Gate) Position() int {
	t := g.user.tree
	t.lock()
	defer t.unlock()
	if !g.queuedLocked() {
		return 0
	}
	return slices.Index(t.queue.line(g.run), slices.Index(t.queue.waiting, g.run)) + 1
}

// Move puts a queued flow at position, or as near as there is, and reports
// whether it was queued.
func (g *Gate) Move(position int) bool {
	t := g.user.tree
	t.lock()
	defer t.unlock()
	if !g.queuedLocked() {
		return false
	}
	q := &t.queue
	line := q.line(g.run)
	from, to := slices.Index(q.waiting, g.run), line[min(max(position, 1), len(line))-1]
	q.waiting = slices.Insert(slices.Delete(q.waiting, from, from+1), to, g.run)
	return true
}

// Start lets a queued flow run now, over MaxActive, and reports whether it was queued.
func (g *Gate) Start() bool {
	t := g.user.tree
	now := t.lock()
	defer t.unlock()
	if !g.queuedLocked() {
		return false
	}
	t.queue.remove(g.run)
	t.queue.start(g.run, now)
	return true
}

func (g *Gate) queuedLocked() bool { return g.run != nil && g.run.state == runQueued }

// capped yields n and its ancestors that have a MaxActive.
func (n *node) capped(yield func(*node) bool) {
	for ; n != nil; n = n.parent {
		if n.limits.MaxActive > 0 && !yield(n) {
			return
		}
	}
}

// fullAt returns the nearest level over n with no run slot free, or nil.
func (n *node) fullAt() *node {
	for m := range n.capped {
		if m.runs.running >= m.limits.MaxActive {
			return m
		}
	}
	return nil
}

// outermostCap returns the highest level over r with a MaxActive, or nil.
func (r *run) outermostCap() (outermost *node) {
	for n := range r.gate.user.node.capped {
		outermost = n
	}
	return outermost
}

func (r *run) count(delta int) {
	for n := r.gate.user.node; n != nil; n = n.parent {
		switch r.state {
		case runQueued:
			n.runs.queued += delta
		case runRunning:
			n.runs.running += delta
		case runDone:
		}
	}
}

func (r *run) become(state runState) {
	if r.state == runQueued {
		close(r.decided)
	}
	r.count(-1)
	r.state = state
	r.count(1)
}

// line returns the indexes in waiting of the flows that compete with r, and of r.
func (q *flowQueue) line(r *run) (indexes []int) {
	own := r.outermostCap()
	for i, other := range q.waiting {
		if other.outermostCap() == own {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func (q *flowQueue) remove(r *run) {
	q.waiting = slices.DeleteFunc(q.waiting, func(other *run) bool { return other == r })
}

func (q *flowQueue) start(r *run, now time.Duration) {
	r.become(runRunning)
	q.running[r] = struct{}{}
	q.watch(r, now)
}

// watch starts or stops checking r for a stall, as its settings require.
func (q *flowQueue) watch(r *run, now time.Duration) {
	if r.outermostCap() == nil {
		delete(q.watched, r)
	} else if _, ok := q.watched[r]; !ok {
		q.watched[r] = struct{}{}
		r.moved, r.movedAt = r.gate.moved(), now
		q.alarm.set(now+stallCheck, now)
	}
}

func (q *flowQueue) leave(r *run, now time.Duration) {
	if r.state == runQueued {
		q.remove(r)
	}
	_, freesSlot := q.watched[r]
	q.finish(r)
	if freesSlot {
		q.promote(now)
	}
}

func (q *flowQueue) finish(r *run) {
	r.become(runDone)
	delete(q.running, r)
	delete(q.watched, r)
}

// promote starts, in order, every waiting flow that has room at all its levels.
func (q *flowQueue) promote(now time.Duration) {
	q.waiting = slices.DeleteFunc(q.waiting, func(r *run) bool {
		if r.gate.user.node.fullAt() != nil {
			return false
		}
		q.start(r, now)
		return true
	})
}

func (q *flowQueue) freeStalled(now time.Duration) {
	for r := range q.watched {
		if moved := r.gate.moved(); moved != r.moved {
			r.moved, r.movedAt = moved, now
		}
		for n := range r.gate.user.node.capped {
			if now-r.movedAt >= cmp.Or(n.limits.StallAfter, defaultStallAfter) {
				q.finish(r)
			}
		}
	}
	q.promote(now)
	if len(q.watched) > 0 {
		q.alarm.set(now+stallCheck, now)
	}
}

// recount rebuilds the counts after the tree changed shape.
func (q *flowQueue) recount(t *Tree, now time.Duration) {
	t.root.runs = runCounts{}
	for _, group := range t.groups {
		group.runs = runCounts{}
	}
	for _, r := range slices.AppendSeq(slices.Clip(q.waiting), maps.Keys(q.running)) {
		r.gate.user.node.runs = runCounts{} // a user with no run has no count
	}
	for r := range q.running {
		r.count(1)
		q.watch(r, now)
	}
	for _, r := range q.waiting {
		r.count(1)
	}
	q.promote(now)
}
