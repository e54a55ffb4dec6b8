package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	reviewEvery = 100 * time.Millisecond
	// A member that has failed is probed every probationProbe until it has been
	// well for probation.
	probation      = 30 * time.Second
	probationProbe = 2 * time.Second
)

// A Member is one of a failover's outbounds, with the name that Path.SetRouting
// knows it by.
type Member struct {
	Name string
	*Outbound
}

// A failover chooses among its members.
//
// home is the member that flows have been using. While it is silent the next is
// active in its place, and becomes home by carrying a flow, or when home goes
// down. So a pause that no flow met changes nothing, and once the exit has changed
// an earlier member must sit out its probation.
type failover struct {
	members []*member
	moved   func(to string, why error)
	active  atomic.Pointer[member]
	stop    context.CancelFunc
	workers sync.WaitGroup

	reviewing sync.Mutex // held while members are asked, which may wait
	announced *member

	mu      sync.Mutex
	home    *member
	changed chan struct{} // closed when active next changes
}

type member struct {
	Member
	rank    int
	probing atomic.Bool

	// Guarded by reviewing.
	trouble     error // nil, errSilent, or why it is down
	lastTrouble error
	troubled    time.Time // when trouble was last seen
	probed      time.Time
}

// Failover returns the outbound that uses the first of its members that works. A
// member that has been silent for a second has the next tried beside it, and one
// that has been left is preferred again after 30 healthy seconds. TCP flows stay
// where they began; UDP associations move.
//
// moved, if not nil, hears of each change of member; why is nil for a return. There
// must be a member, and one that is a failover stands for its own. Call Close.
func Failover(moved func(to string, why error), members ...Member) *Outbound {
	f := &failover{moved: moved, changed: make(chan struct{})}
	f.add(members...)
	f.home, f.announced = f.members[0], f.members[0]
	f.active.Store(f.home)
	ctx, stop := context.WithCancel(context.Background())
	f.stop = stop
	f.workers.Go(func() { f.watch(ctx) })
	return &Outbound{failover: f}
}

func (f *failover) add(members ...Member) {
	for _, m := range members {
		if m.failover != nil {
			for _, inner := range m.failover.members {
				f.add(inner.Member)
			}
		} else if !f.has(m.Outbound) {
			f.members = append(f.members, &member{Member: m, rank: len(f.members)})
		}
	}
}

func (f *failover) has(o *Outbound) bool {
	return slices.ContainsFunc(f.members, func(m *member) bool { return m.Outbound == o })
}

// Close stops a failover watching its members. Flows are untouched, and other
// outbounds need no closing.
func (o *Outbound) Close() {
	if f := o.failover; f != nil {
		f.stop()
		f.workers.Wait()
	}
}

// Active returns the name of the member that a failover gives new flows to, or ""
// for any other outbound.
func (o *Outbound) Active() string { return o.carrier().Name }

// carrier returns the outbound that carries o's flows now: a member, or o itself
// without a name.
func (o *Outbound) carrier() Member {
	if o.failover == nil {
		return Member{Outbound: o}
	}
	return o.failover.active.Load().Member
}

func (o *Outbound) mayUse(carrier *Outbound) bool {
	return o == carrier || o.failover != nil && o.failover.has(carrier)
}

// used notes that carrier has taken one of o's flows.
func (o *Outbound) used(carrier *Outbound) {
	if f := o.failover; f != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		if active := f.active.Load(); active.Outbound == carrier {
			f.home = active
		}
	}
}

func (f *failover) watch(ctx context.Context) {
	ticker := time.NewTicker(reviewEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			f.review()
			f.probe(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (m *member) well() bool   { return m.trouble == nil }
func (m *member) down() bool   { return errors.Is(m.trouble, syscall.ENETDOWN) }
func (m *member) steady() bool { return m.well() && time.Since(m.troubled) >= probation }

// probe exercises the members on probation, which may have no flows to show a fault.
func (f *failover) probe(ctx context.Context) {
	f.reviewing.Lock()
	defer f.reviewing.Unlock()
	for _, m := range f.members {
		if !m.steady() && time.Since(m.probed) >= probationProbe && !m.probing.Swap(true) {
			m.probed = time.Now()
			f.workers.Go(func() {
				defer m.probing.Store(false)
				m.health.probe(ctx)
			})
		}
	}
}

// review asks the members how they are, and chooses.
func (f *failover) review() {
	f.reviewing.Lock()
	defer f.reviewing.Unlock()
	for _, m := range f.members {
		if m.trouble = m.health.trouble(); m.trouble != nil {
			m.lastTrouble, m.troubled = m.trouble, time.Now()
		}
	}
	f.mu.Lock()
	next := f.chooseLocked()
	if next.rank < f.home.rank && next.steady() || f.home.down() {
		f.home = next
	}
	if f.active.Swap(next) != next {
		close(f.changed)
		f.changed = make(chan struct{})
	}
	from, to := f.announced, f.home
	f.mu.Unlock()

	if f.announced = to; from != to && f.moved != nil {
		var why error
		if !from.well() || to.rank > from.rank {
			why = fmt.Errorf("%s: %w", from.Name, from.lastTrouble)
		}
		f.moved(to.Name, why)
	}
}

func (f *failover) chooseLocked() *member {
	steady := slices.IndexFunc(f.members, (*member).steady)
	switch {
	case f.home.well() && (steady < 0 || steady > f.home.rank):
		return f.home
	case steady >= 0:
		return f.members[steady]
	}
	if i := slices.IndexFunc(f.members, (*member).well); i >= 0 {
		return f.members[i]
	}
	if i := slices.IndexFunc(f.members, func(m *member) bool { return !m.down() }); i >= 0 && f.home.down() {
		return f.members[i]
	}
	return f.home
}

func (f *failover) current() (active *member, changed <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.active.Load(), f.changed
}
