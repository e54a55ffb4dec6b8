package resource

import (
	"fmt"
	"reflect"
	"sync"
	"testing"
)

func TestRulesFloodedInTurn(t *testing.T) {
	for _, tt := range []struct {
		total   int
		held    []int
		reasons []Reason
	}{
		{16, []int{16}, []Reason{ReasonBudget}},
		{16, []int{8, 8}, []Reason{ReasonRuleCap, ReasonBudget}},
		{17, []int{9, 8}, []Reason{ReasonRuleCap, ReasonBudget}},
		{16, []int{8, 4, 4}, []Reason{ReasonRuleCap, ReasonReserve, ReasonBudget}},
		{64, []int{32, 16, 16}, []Reason{ReasonRuleCap, ReasonReserve, ReasonBudget}},
	} {
		t.Run(fmt.Sprint(tt.total, tt.held), func(t *testing.T) {
			const flood = 100
			pool := NewPool(tt.total)
			var listeners []*Listener
			for i := range tt.held {
				listeners = append(listeners, pool.Listener(fmt.Sprint(i)))
			}
			want := map[string]map[Reason]uint64{}
			for i, l := range listeners {
				for range flood {
					l.Acquire()
				}
				if got := pool.RuleFlows(fmt.Sprint(i)); got != tt.held[i] {
					t.Errorf("rule %d holds %d, want %d", i, got, tt.held[i])
				}
				want[fmt.Sprint(i)] = map[Reason]uint64{tt.reasons[i]: uint64(flood - tt.held[i])}
			}
			if got := pool.Refusals(); !reflect.DeepEqual(got, want) {
				t.Errorf("refusals = %v, want %v", got, want)
			}
			for _, l := range listeners {
				for range flood {
					l.Release()
				}
			}
			if _, ok := listeners[0].Acquire(); !ok || pool.InUse() != 1 {
				t.Errorf("after the flood: acquired = %v with %d in use, want true with 1", ok, pool.InUse())
			}
		})
	}
}

func TestRefusalsAreACopy(t *testing.T) {
	pool := NewPool(16)
	l := pool.Listener("a")
	for range 17 {
		l.Acquire()
	}
	pool.Refusals()["a"][ReasonBudget] = 99
	if got := pool.Refusals()["a"][ReasonBudget]; got != 1 {
		t.Errorf("refusals = %d, want 1", got)
	}
}

func TestAcquireDoesNotAllocate(t *testing.T) {
	pool := NewPool(16)
	l := pool.Listener("a")
	pool.Listener("b")
	allocs := testing.AllocsPerRun(100, func() {
		for range 12 { // 8 are admitted and 4 refused
			l.Acquire()
		}
		for range 8 {
			l.Release()
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations, want 0", allocs)
	}
}

func TestConcurrentUseKeepsTheBooks(t *testing.T) {
	pool := NewPool(16)
	var wg sync.WaitGroup
	for i := range 32 {
		wg.Go(func() {
			l := pool.Listener(fmt.Sprint(i % 3))
			defer l.Close()
			for j := range 200 {
				if _, ok := l.Acquire(); ok {
					l.SetRule(fmt.Sprint(j % 3))
					if n := pool.InUse(); n > 16 {
						t.Errorf("%d in use", n)
					}
					l.Release()
				}
			}
		})
	}
	wg.Wait()
	if pool.InUse() != 0 || pool.Rules() != 0 {
		t.Errorf("%d flows and %d rules are left", pool.InUse(), pool.Rules())
	}
}

func TestLimits(t *testing.T) {
	if got, want := (Limits{}).WithDefaults(), (Limits{UDPTotal: 8192, TCPTotal: 2048}); got != want {
		t.Errorf("defaults = %+v, want %+v", got, want)
	}
	for total, want := range map[int]int{-1: 16, 0: 16, 16: 16, 17: 17, 65535: 65535, 65536: 65535} {
		if got := NewPool(total).Total(); got != want {
			t.Errorf("NewPool(%d) holds %d, want %d", total, got, want)
		}
	}
}

func BenchmarkAcquireRelease(b *testing.B) {
	for _, rules := range []int{2, 1000} {
		b.Run(fmt.Sprint("rules=", rules), func(b *testing.B) {
			pool := NewPool(DefaultTCPTotal)
			var l *Listener
			for i := range rules {
				l = pool.Listener(fmt.Sprint(i))
			}
			for b.Loop() {
				l.Acquire()
				l.Release()
			}
		})
	}
}
