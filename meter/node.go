package meter

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	turnTime  = 4 * time.Millisecond  // of the tightest rate: the least that a grant is cut to
	grantTime = 10 * time.Millisecond // and the most that it can be
	minTurn   = 4 << 10
	maxGrant  = 1 << 30
)

// node is the root, a group or a user. Fields that are not atomic are guarded
// by the tree's lock.
type node struct {
	account Account
	user    *UserCounter // nil for the root and groups

	limits Limits
	parent *node
	listed bool // in the current Config
	wanted bool // listed, or asked for by name since it last was

	// Derived by buildLocked.
	build    uint64
	fresh    bool  // no bucket has been charged yet
	above    *node // where it competes: parent, or the allocator's top
	priority Priority
	tightest [2]Rate // on the way up through above
	both     bucket
	each     [2]bucket

	counts counts
	quota  quotaState
	share  share
	runs   runCounts
	slots  serveSlots
}

func newNode(a Account) *node {
	n := &node{account: a}
	n.quota.mark.Store(math.MaxUint64)
	n.share.init(n)
	return n
}

// path is what a user's transfers need to know without the lock. It is immutable.
type path struct {
	nodes   []*node // from the user to the root
	quotas  []*node // those whose quota ends flows
	limited [2]bool // a transfer may have to wait
	debited [2]bool // some bucket is charged, if only one that is ignored
}

// buildLocked derives n's state from its settings and its ancestors'.
func (t *Tree) buildLocked(n *node, now time.Duration) {
	if n.above != nil && n.build == t.builds {
		return
	}
	n.build = t.builds
	n.above, n.priority = t.allocator.top, cmp.Or(n.limits.Priority, PriorityNormal)
	if n.parent != nil {
		t.buildLocked(n.parent, now)
		n.priority = cmp.Or(n.limits.Priority, n.parent.priority)
		if !n.limits.IgnoreParent {
			n.above = n.parent
		}
	}
	if n.fresh {
		n.both, n.each = bucket{}, [2]bucket{}
	}

	both, each := t.ratesLocked(n)
	n.both.setRate(both, now)
	before, wasSplit := n.tightest, n.share.split
	for _, dir := range directions {
		n.each[dir].setRate(each[dir], now)
		n.tightest[dir] = tighter(n.above.tightest[dir], tighter(both, each[dir]))
	}
	n.share.split = n.above.share.split || each != [2]Rate{}
	if n.share.epoch == 0 || n.tightest != before || n.share.split != wasSplit {
		n.share.epoch = t.allocator.next()
	}
	if n.user != nil {
		n.user.publishPath()
	}
}

// ratesLocked returns the rates in force at n.
func (t *Tree) ratesLocked(n *node) (both Rate, each [2]Rate) {
	both, each = n.limits.Rate, [2]Rate{n.limits.Up, n.limits.Down}
	if n == t.root && t.alt.status.On {
		both, each = t.alt.config.Rate, [2]Rate{t.alt.config.Up, t.alt.config.Down}
	}
	if n.user != nil {
		both = tighter(both, t.userRate)
	}
	if n.quota.level == quotaUsed {
		both = tighter(both, n.limits.OverQuotaRate)
	}
	return both, each
}

func (u *UserCounter) publishPath() {
	var nodes, quotas [MaxDepth + 2]*node
	p := path{nodes: nodes[:0], quotas: quotas[:0]}
	for n := u.node; n != nil; n = n.parent {
		p.nodes = append(p.nodes, n)
		if n.limits.Quota.Bytes != 0 && n.limits.OverQuotaRate == 0 {
			p.quotas = append(p.quotas, n)
		}
		for _, dir := range directions {
			p.debited[dir] = p.debited[dir] || n.tightest[dir] != 0
		}
	}
	for _, dir := range directions {
		p.limited[dir] = u.node.tightest[dir] != 0
	}
	old := u.path.Load()
	if old != nil && old.limited == p.limited && old.debited == p.debited &&
		slices.Equal(old.nodes, p.nodes) && slices.Equal(old.quotas, p.quotas) {
		return
	}
	u.path.Store(&path{
		nodes: append([]*node(nil), p.nodes...), quotas: append([]*node(nil), p.quotas...),
		limited: p.limited, debited: p.debited,
	})
}

// competing yields n and each ancestor whose rates it obeys.
func (n *node) competing(yield func(*node) bool) {
	for n.above != nil && yield(n) {
		n = n.above
	}
}

// debt returns how long n's own buckets hold a direction back.
func (n *node) debt(dir Direction, now time.Duration) time.Duration {
	return max(n.both.debt(now), n.each[dir].debt(now))
}

// worth returns the bytes that the tightest rate over n moves in d.
func (n *node) worth(dir Direction, d time.Duration) int {
	if n.tightest[dir] == 0 {
		return maxGrant
	}
	return int(min(max(n.tightest[dir].over(d), minTurn), maxGrant))
}

func (n *node) turn(dir Direction) int { return n.worth(dir, turnTime) }

// clamp cuts a stream transfer of user n to the tightest allowance on its path.
func (n *node) clamp(dir Direction, want int, now time.Duration) int {
	allowance := float64(n.worth(dir, grantTime))
	for m := range n.competing {
		allowance = min(allowance, m.both.balance(now), m.each[dir].balance(now))
	}
	return min(want, int(max(allowance, float64(n.turn(dir)))))
}

// debit charges bytes, or refunds them if negative, from user n to the root.
func (n *node) debit(dir Direction, bytes int, now time.Duration) {
	ignored := false
	for m := n; m != nil; m = m.parent {
		m.fresh = false
		if ignored {
			m.both.skim(bytes, max(m.reserve(Up), m.reserve(Down)), now)
			m.each[dir].skim(bytes, 0, now)
		} else {
			m.both.charge(bytes, now)
			m.each[dir].charge(bytes, now)
		}
		ignored = ignored || m.limits.IgnoreParent
	}
}
