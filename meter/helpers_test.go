package meter

import (
	"context"
	"math"
	"sync"
	"testing"
	"time"
)

const mb = 1_000_000

// rig is a tree with flows on it, for use inside a synctest bubble.
type rig struct {
	*Tree
	t     *testing.T
	ctx   context.Context
	flows sync.WaitGroup

	eventsMu sync.Mutex
	events   []Event
}

func newRig(t *testing.T, c Config) *rig {
	ctx, cancel := context.WithCancel(context.Background())
	r := &rig{t: t, ctx: ctx}
	r.Tree = NewTree(func(e Event) {
		r.eventsMu.Lock()
		defer r.eventsMu.Unlock()
		r.events = append(r.events, e)
	})
	t.Cleanup(func() {
		cancel()
		r.flows.Wait()
		r.Close()
	})
	r.configure(c)
	return r
}

func (r *rig) configure(c Config) {
	r.t.Helper()
	if err := r.Configure(c); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) takeEvents() (messages []string) {
	r.eventsMu.Lock()
	defer r.eventsMu.Unlock()
	for _, e := range r.events {
		messages = append(messages, e.Message)
	}
	r.events = nil
	return messages
}

func (r *rig) gate(user string) *Gate { return NewGate(r.ctx, r.User(user)) }

func (r *rig) statusOf(user string) Status {
	n := r.User(user).node
	now := r.lock()
	defer r.unlock()
	return r.statusLocked(n, now)
}

// load describes a flow that always has more to send.
type load struct {
	dir      Direction
	size     int // default 64 KiB
	datagram bool
	gap      time.Duration // that each transfer takes
}

func (l load) transfer(g *Gate) (n int, err error) {
	if n = l.size; n == 0 {
		n = 64 << 10
	}
	if !l.datagram {
		n, err = g.Pass(l.dir, n)
		g.Charge(l.dir, n)
		return n, err
	}
	if !g.TryDatagram(l.dir, n) {
		if err := g.PassDatagram(l.dir, n); err != nil {
			return 0, err
		}
	}
	g.ChargeDatagram(l.dir, n, 0)
	return n, nil
}

func (r *rig) start(user string, count int, l load) (gates []*Gate) {
	for range count {
		g := r.gate(user)
		gates = append(gates, g)
		r.flows.Go(func() {
			defer g.Close()
			for {
				if _, err := l.transfer(g); err != nil {
					return
				}
				time.Sleep(l.gap)
			}
		})
	}
	return gates
}

type totaler interface{ Totals() (up, down uint64) }

// speeds returns the bytes a second that each of things moves in the next d.
func speeds[T totaler](d time.Duration, things ...T) []float64 {
	result := make([]float64, len(things))
	for _, sign := range []float64{-1, 1} {
		for i, thing := range things {
			up, down := thing.Totals()
			result[i] += sign * float64(up+down) / d.Seconds()
		}
		if sign < 0 {
			time.Sleep(d)
		}
	}
	return result
}

// expectSpeeds lets the bursts pass, and then checks each user's speed to 1%.
func (r *rig) expectSpeeds(want map[string]float64) {
	r.t.Helper()
	var names []string
	var users []*UserCounter
	for name := range want {
		names, users = append(names, name), append(users, r.User(name))
	}
	time.Sleep(3 * time.Second)
	for i, got := range speeds(10*time.Second, users...) {
		near(r.t, names[i], got, want[names[i]], 0.01)
	}
}

func near(t testing.TB, what string, got, want, tolerance float64) {
	t.Helper()
	if math.Abs(got-want) > want*tolerance {
		t.Errorf("%s = %.0f, want %.0f within %g%%", what, got, want, tolerance*100)
	}
}

func jain(xs []float64) float64 {
	var sum, squares float64
	for _, x := range xs {
		sum, squares = sum+x, squares+x*x
	}
	return sum * sum / (float64(len(xs)) * squares)
}

// move sends n bytes through g, as a stream does.
func move(t testing.TB, g *Gate, dir Direction, n int) {
	t.Helper()
	for n > 0 {
		granted, err := g.Pass(dir, n)
		if err != nil {
			t.Fatal(err)
		}
		g.Charge(dir, granted)
		n -= granted
	}
}

func took(t *testing.T, start time.Time, want time.Duration) {
	t.Helper()
	if got := time.Since(start); got != want {
		t.Errorf("took %v, want %v", got, want)
	}
}

// later runs f in the background.
func later(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}
