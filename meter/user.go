package meter

import (
	"sync"
	"sync/atomic"
)

// UserCounter is one user's place in a Tree: the counts and buckets that all
// their flows share, TCP and UDP, in both directions. It is safe for concurrent use.
type UserCounter struct {
	tree        *Tree
	node        *node
	path        atomic.Pointer[path]
	onOverQuota func() // guarded by the tree's lock

	mu       sync.Mutex
	reported [2]uint64
}

// NewUserCounter returns a user who is alone in a tree of their own and is
// limited to rate, both directions together. It needs no closing.
func NewUserCounter(rate Rate) *UserCounter {
	u := NewTree(nil).User("")
	u.SetRate(rate)
	return u
}

// SetRate changes the user's own Rate, until the next [Tree.Configure] that
// lists them. Live flows obey it at once, on the same bucket.
func (u *UserCounter) SetRate(rate Rate) {
	now := u.tree.lock()
	defer u.tree.unlock()
	if u.node.limits.Rate != rate {
		u.node.limits.Rate = rate
		u.tree.rebuildLocked(now)
	}
}

// Totals returns the payload that the user has moved since the counter was made.
func (u *UserCounter) Totals() (up, down uint64) {
	return u.node.counts.payload[Up].Load(), u.node.counts.payload[Down].Load()
}

// Unreported returns the payload that no CommitReported has taken off.
func (u *UserCounter) Unreported() (up, down uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	up, down = u.Totals()
	return up - u.reported[Up], down - u.reported[Down]
}

// CommitReported takes off what a report has safely delivered, so that bytes
// which arrived since Unreported was read are kept for the next.
func (u *UserCounter) CommitReported(up, down uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	totalUp, totalDown := u.Totals()
	u.reported[Up] += min(up, totalUp-u.reported[Up])
	u.reported[Down] += min(down, totalDown-u.reported[Down])
}

// OverQuota returns an ErrQuota while a quota of the user or of an ancestor is
// used up and has no OverQuotaRate, and otherwise nil. It takes no lock.
func (u *UserCounter) OverQuota() error { return u.path.Load().overQuota() }

// OnOverQuota sets the function to call when OverQuota stops being nil, so that
// flows parked on a silent peer can be ended too. It is called with no lock held,
// from whatever caused the change: a charge, Configure, Preload or AddElsewhere.
func (u *UserCounter) OnOverQuota(f func()) {
	u.tree.lock()
	defer u.tree.unlock()
	u.onOverQuota = f
}

// count reports bytes up the chain.
func (u *UserCounter) count(dir Direction, payload, overhead uint64) {
	for _, n := range u.path.Load().nodes {
		c := &n.counts
		total := c.payload[dir].Add(payload) + c.payload[dir.opposite()].Load()
		if overhead != 0 {
			c.overhead[dir].Add(overhead)
		}
		if !c.active.Load() || total >= n.quota.mark.Load() {
			u.tree.attend(n)
		}
	}
}

// attend is the slow side of count: n has woken up, or passed a quota's mark.
func (t *Tree) attend(n *node) {
	now := t.lock()
	defer t.unlock()
	t.activity.wake(n, now)
	if n.counts.total() < n.quota.mark.Load() {
		return
	}
	if t.judgeQuotaLocked(n) && n.limits.OverQuotaRate != 0 {
		t.rebuildLocked(now)
	}
}
