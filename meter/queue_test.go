package meter

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

// queued is a flow that has asked for its turn.
type queued struct {
	*Gate
	result <-chan error
}

func ask(g *Gate) queued {
	q := queued{g, later(g.WaitTurn)}
	synctest.Wait()
	return q
}

func (r *rig) ask(users ...string) (flows []queued) {
	for _, user := range users {
		flows = append(flows, ask(r.gate(user)))
	}
	return flows
}

// expectPositions checks each flow's position, where 0 must mean that its wait is over.
func expectPositions(t *testing.T, flows []queued, want ...int) {
	t.Helper()
	synctest.Wait()
	for i, f := range flows {
		if got, over := f.Position(), len(f.result) == 1; got != want[i] || over != (got == 0) {
			t.Errorf("flow %d: position %d, wait over = %v; want %v", i, got, over, want)
		}
	}
}

func TestQueueRunsFlowsInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{Users: map[string]Limits{"a": {MaxActive: 1}, "b": {MaxActive: 1}}})
		others := r.ask("b", "b")
		flows := r.ask("a", "a", "a", "a", "a")
		expectPositions(t, flows, 0, 1, 2, 3, 4)
		if hold := flows[1].HeldBy(); hold != `max_active of user "a"` || flows[1].TryTurn() {
			t.Errorf("held by %q", hold)
		}
		err := r.gate("a").WaitTurn()
		if want := `user "a" may run 1 flows at once and 4 more are waiting; raise max_active or queue_length`; !errors.Is(err, ErrQueueFull) || err.Error() != want {
			t.Errorf("error = %v", err)
		}

		flows[4].Move(1)
		expectPositions(t, flows, 0, 2, 3, 4, 1)
		flows[1].Move(99)
		expectPositions(t, flows, 0, 4, 2, 3, 1)
		flows[0].Close()
		expectPositions(t, flows, 0, 3, 1, 2, 0)
		if !flows[3].Start() || flows[3].Start() || flows[3].Move(1) {
			t.Error("Start and Move must work on queued flows only")
		}
		flows[4].Close() // the started flow holds the one slot
		expectPositions(t, flows, 0, 2, 1, 0, 0)
		flows[3].Close()
		expectPositions(t, flows, 0, 1, 0, 0, 0)
		expectPositions(t, others, 0, 1)
		for _, i := range []int{0, 2, 3, 4} {
			if err := <-flows[i].result; err != nil {
				t.Errorf("flow %d: %v", i, err)
			}
		}
	})
}

func TestLeavingTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{Root: Limits{MaxActive: 1, StallAfter: time.Hour}})
		left := errors.New("the client left")
		lease, cancel := context.WithCancelCause(t.Context())
		start := time.Now()
		flows := append(r.ask("a", "a", "a"), ask(NewGate(lease, r.User("a"))))
		flows[1].Close()
		cancel(left)
		expectPositions(t, flows, 0, 0, 1, 0)
		for i, want := range []error{nil, net.ErrClosed, ErrQueueTimeout, left} {
			if err := <-flows[i].result; !errors.Is(err, want) {
				t.Errorf("flow %d: %v, want %v", i, err, want)
			}
		}
		took(t, start, 30*time.Second)
		if s := r.Status()[0]; s.Running != 1 || s.Queued != 0 {
			t.Errorf("%d running and %d queued", s.Running, s.Queued)
		}
	})
}

func TestStalledFlowFreesItsSlotAndGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{Users: map[string]Limits{"a": {MaxActive: 1, QueueTimeout: time.Hour}}})
		start := time.Now()
		flows := r.ask("a", "a", "a")
		time.Sleep(19500 * time.Millisecond)
		move(t, flows[0].Gate, Down, 1)
		if err := <-flows[1].result; err != nil {
			t.Error(err)
		}
		took(t, start, 50*time.Second)
		move(t, flows[0].Gate, Down, 1)
		flows[0].Close() // it has no slot to free again
		expectPositions(t, flows[2:], 1)
	})
}

func TestFlowWaitingForItsUserDoesNotHoldUpTheGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{
			Groups: map[string]Limits{"g": {MaxActive: 2}},
			Users:  map[string]Limits{"a": {Parent: "g", MaxActive: 1}, "b": {Parent: "g"}},
		})
		flows := r.ask("a", "a", "b", "b", "free")
		expectPositions(t, flows, 0, 1, 0, 2, 0)
		flows[2].Close()
		expectPositions(t, flows, 0, 1, 0, 0, 0)
		flows[0].Close()
		expectPositions(t, flows, 0, 0, 0, 0, 0)
	})
}

func TestReloadChangesMaxActiveUnderLiveFlows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		capped := func(n int) Config {
			name := fmt.Sprint("g", n)
			return Config{Groups: map[string]Limits{name: {MaxActive: n}}, Users: map[string]Limits{"a": {Parent: name}}}
		}
		r := newRig(t, Config{})
		flows := r.ask("a", "a")
		r.configure(capped(1))
		flows = append(flows, r.ask("a", "a", "a")...)
		flows[0].Close()
		expectPositions(t, flows, 0, 0, 1, 2, 3)
		r.configure(capped(2))
		expectPositions(t, flows, 0, 0, 0, 1, 2)
		r.configure(Config{})
		expectPositions(t, flows, 0, 0, 0, 0, 0)
	})
}
