package meter

import (
	"context"
	"errors"
	"net"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestGateWaitsForDebt(t *testing.T) {
	for name, tt := range map[string]struct {
		use  func(*testing.T, *Gate)
		want time.Duration
	}{
		"30,000 and then 1": {func(t *testing.T, g *Gate) { move(t, g, Up, 30_000); move(t, g, Up, 1) }, 2 * time.Second},
		"both directions":   {func(t *testing.T, g *Gate) { move(t, g, Up, 20_000); move(t, g, Down, 5) }, time.Second},
		"a datagram goes whole": {func(t *testing.T, g *Gate) {
			if !g.TryDatagram(Up, 25_000) || g.TryDatagram(Up, 1) {
				t.Error("want the first datagram passed and the second not")
			}
			move(t, g, Up, 1)
		}, 1500 * time.Millisecond},
		"overhead is debited": {func(t *testing.T, g *Gate) { g.ChargeOverhead(Up, 15_000); move(t, g, Down, 1) }, 500 * time.Millisecond},
		"what did not move is free": {func(t *testing.T, g *Gate) {
			for range 100 {
				granted, _ := g.Pass(Up, 4096)
				g.Refund(Up, granted)
			}
			move(t, g, Up, 20_000)
			move(t, g, Up, 1)
		}, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				tt.use(t, NewGate(t.Context(), NewUserCounter(10_000)))
				took(t, start, tt.want)
			})
		})
	}
}

func TestGrantIsClamped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// 10 ms of this rate is 100,000 bytes.
		const rate = 10 * mb
		r := newRig(t, Config{
			Root:   Limits{Rate: rate},
			Groups: map[string]Limits{"g": {Rate: rate}},
			Users:  map[string]Limits{"a": {Rate: rate, Parent: "g"}, "b": {Parent: "g"}, "slow": {Rate: 1000}},
		})
		expect := func(user string, want, granted int) {
			t.Helper()
			g := r.gate(user)
			got, err := g.Pass(Up, want)
			if got != granted || err != nil {
				t.Errorf("%s asked for %d: got %d, %v; want %d", user, want, got, err, granted)
			}
			g.Refund(Up, got)
		}
		expect("a", mb, 100_000)
		expect("a", 10, 10)
		expect("slow", mb, 4096)
		r.gate("a").ChargeOverhead(Up, rate-90_000)
		expect("a", mb, 90_000)
		r.gate("b").ChargeOverhead(Up, 10_000)
		expect("a", mb, 80_000)
		r.gate("other").ChargeOverhead(Up, 20_000)
		expect("a", mb, 60_000)
		r.gate("other").ChargeOverhead(Up, 60_000)
		expect("a", mb, 40_000) // never less than a turn
	})
}

func TestGrantIsClampedToTheTightestAllowance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{
			Root:   Limits{Rate: 2 * mb},
			Groups: map[string]Limits{"g": {Rate: 2*mb + 38<<10}},
			Users:  map[string]Limits{"a": {Rate: 2*mb + 8<<10, Parent: "g"}},
		})
		g := r.gate("a")
		g.ChargeOverhead(Up, 2*mb-12<<10) // leaves 20, 50 and 12 KiB
		if got, err := g.Pass(Up, 64<<10); got != 12<<10 || err != nil {
			t.Errorf("granted %d, %v; want 12 KiB", got, err)
		}
	})
}

func TestWaitEnds(t *testing.T) {
	retired := errors.New("retired")
	for _, want := range []error{retired, net.ErrClosed} {
		synctest.Test(t, func(t *testing.T) {
			lease, cancel := context.WithCancelCause(t.Context())
			defer cancel(nil)
			user := NewUserCounter(10_000)
			g := NewGate(lease, user)
			g.ChargeOverhead(Up, 30_000)
			start := time.Now()
			stream := later(func() error { _, err := g.Pass(Up, 100); return err })
			datagram := later(func() error { return g.PassDatagram(Down, 100) })
			time.Sleep(time.Second)
			if hold := g.HeldBy(); !strings.HasPrefix(hold, "rate of user ") {
				t.Errorf("held by %q", hold)
			}
			if errors.Is(want, retired) {
				cancel(retired)
			} else {
				g.Close()
			}
			for _, result := range []<-chan error{stream, datagram} {
				if err := <-result; !errors.Is(err, want) {
					t.Errorf("error = %v, want %v", err, want)
				}
			}
			took(t, start, time.Second)

			move(t, NewGate(t.Context(), user), Up, 1)
			took(t, start, 2*time.Second) // the abandoned waits cost nothing
			if _, err := g.Pass(Up, 1); !errors.Is(err, want) || g.TryDatagram(Up, 1) {
				t.Errorf("the gate opened again: %v", err)
			}
			g.Charge(Down, 7)
			if _, down := user.Totals(); down != 7 {
				t.Errorf("the last bytes were billed as %d, want 7", down)
			}
		})
	}
}

func TestUnlimitedTransferTakesNoLockAndAllocatesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{
			Groups: map[string]Limits{"g": {Quota: Quota{Bytes: 1e15}}},
			Users:  map[string]Limits{"a": {Parent: "g", Down: mb}, "b": {Rate: mb}},
		})
		g := r.gate("a")
		transfer := func() {
			granted, _ := g.Pass(Up, 1000)
			g.Refund(Up, 100)
			g.Charge(Up, granted-100)
			g.TryDatagram(Up, 128)
			_ = g.PassDatagram(Up, 128)
			g.ChargeDatagram(Up, 100, 28)
			g.ChargeOverhead(Up, 10)
		}
		transfer()
		r.mu.Lock() // the clock is read, and timers are set, only under this lock
		allocs := testing.AllocsPerRun(99, transfer)
		r.mu.Unlock()
		if up, _ := g.Totals(); allocs != 0 || up != 101_000 || g.Limited(Up) || !g.Limited(Down) {
			t.Errorf("%v allocations, %d bytes, limited %v and %v", allocs, up, g.Limited(Up), g.Limited(Down))
		}
		if allocs := testing.AllocsPerRun(1000, func() { _, _ = g.Pass(Down, 64<<10) }); allocs != 0 {
			t.Errorf("a limited transfer makes %v allocations", allocs)
		}
	})
	if size := reflect.TypeFor[Gate]().Size(); size > 128 {
		t.Errorf("an idle gate takes %d bytes", size)
	}
}

func TestCommitReportedKeepsLaterBytes(t *testing.T) {
	user := NewUserCounter(0)
	g := NewGate(t.Context(), user)
	g.Charge(Up, 100)
	g.Charge(Down, 200)
	up, down := user.Unreported()
	g.Charge(Up, 5)
	user.CommitReported(up, down)
	if up, down := user.Unreported(); up != 5 || down != 0 {
		t.Errorf("unreported = %d, %d; want 5, 0", up, down)
	}
	user.CommitReported(1000, 1000)
	g.Charge(Down, 3)
	if up, down := user.Unreported(); up != 0 || down != 3 {
		t.Errorf("after too large a commit, unreported = %d, %d; want 0, 3", up, down)
	}
}
