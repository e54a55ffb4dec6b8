package meter

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A synctest bubble starts at midnight UTC on Saturday, 1 January 2000.

func (r *rig) expectEvents(want ...string) {
	r.t.Helper()
	synctest.Wait()
	if got := r.takeEvents(); !slices.Equal(got, want) {
		r.t.Errorf("events = %q, want %q", got, want)
	}
}

func TestQuotaWarnsEndsFlowsAndRenews(t *testing.T) {
	for period, renews := range map[Period]string{Day: "2000-01-02", Week: "2000-01-03", Month: "2000-02-01"} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, Config{Users: map[string]Limits{"a": {Quota: Quota{1000, period}}}})
			var cuts atomic.Int32
			r.User("a").OnOverQuota(func() { cuts.Add(1) })
			g := r.gate("a")
			tail := "its quota of 1kB/" + period.String() + ", which renews at " + renews + "T00:00:00Z"

			g.ChargeDatagram(Up, 799, 5000)
			r.expectEvents()
			g.Charge(Down, 1)
			r.expectEvents(`user "a" has used 800 B of ` + tail)
			move(t, g, Down, 199)
			move(t, g, Up, 1)
			g.Charge(Up, 1)
			r.expectEvents(`user "a" has used ` + tail)
			if _, err := g.Pass(Up, 1); !errors.Is(err, ErrQuota) || g.TryDatagram(Up, 1) || cuts.Load() != 1 {
				t.Errorf("error = %v after %d cuts", err, cuts.Load())
			}

			_, end := period.Bounds(time.Now())
			time.Sleep(time.Until(end) - 1)
			if r.User("a").OverQuota() == nil {
				t.Error("it renewed early")
			}
			time.Sleep(time.Nanosecond)
			r.expectEvents(`user "a" is no longer over quota`)
			move(t, g, Up, 999)
			if used := r.statusOf("a").QuotaUsed; used != 999 || r.User("a").OverQuota() != nil {
				t.Errorf("used %d of the new period", used)
			}
		})
	}
}

func TestGroupQuotaCutsItsUsersOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{
			Groups: map[string]Limits{"outer": {Quota: Quota{Bytes: 1000}}, "inner": {Parent: "outer"}},
			Users:  map[string]Limits{"a": {Parent: "inner", IgnoreParent: true}, "parked": {Parent: "outer"}, "other": {}},
		})
		var cut []string
		for _, name := range []string{"a", "parked", "other"} {
			r.User(name).OnOverQuota(func() {
				cut = append(cut, name+" by "+r.User(name).OverQuota().Error()[:13])
			})
		}
		r.gate("a").Charge(Up, 1000)
		slices.Sort(cut)
		if want := []string{`a by group "outer"`, `parked by group "outer"`}; !slices.Equal(cut, want) {
			t.Errorf("cut %q", cut)
		}
	})
}

func TestQuotaBoundsGrantsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const quota = 50 * mb
		r := newRig(t, Config{Root: Limits{Quota: Quota{Bytes: quota}}})
		// The worst case: every flow of a full pool holds a grant, and all complete.
		grants := map[*Gate]int{}
		for range 2048 {
			g := r.gate("a")
			grants[g], _ = g.Pass(Up, 256<<10)
		}
		for g, granted := range grants {
			g.Charge(Up, granted)
		}
		up, _ := r.User("a").Totals()
		t.Logf("%d bytes over", up-quota)
		if up < quota || up > quota+1<<20 {
			t.Error("want at most 1 MiB")
		}
	})
}

func TestUnusedGrantsGiveTheQuotaBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{Root: Limits{Quota: Quota{Bytes: mb}}})
		for i := range 30 {
			g := r.gate("a")
			_, _ = g.Pass(Up, mb)
			if granted, _ := g.Pass(Up, mb); granted != mb {
				t.Fatalf("flow %d was granted %d", i, granted)
			}
			if i%2 == 0 {
				g.Refund(Up, mb)
			} else {
				g.Close()
			}
		}
	})
}

func TestOverQuotaRateSlowsInstead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{Users: map[string]Limits{"a": {Rate: 4 * mb, Quota: Quota{5 * mb, Day}, OverQuotaRate: mb / 2}}})
		r.User("a").OnOverQuota(func() { t.Error("the user was cut off") })
		time.Sleep(24*time.Hour - 20*time.Second)
		r.start("a", 4, load{})
		r.expectSpeeds(map[string]float64{"a": mb / 2})
		time.Sleep(7 * time.Second)
		near(t, "the speed after midnight", speeds(time.Second, r.User("a"))[0], 4*mb, 0.02)
	})
}

func TestQuotaCountsEarlierUsage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		withQuota := func(bytes uint64) Config { return Config{Users: map[string]Limits{"a": {Quota: Quota{Bytes: bytes}}}} }
		r := newRig(t, Config{})
		usage := []Usage{{Account{KindUser, "a"}, Traffic{300, 400}}}
		r.Preload(Month, time.Now(), usage)
		r.Preload(Month, time.Now().Add(-time.Hour), usage) // last month's
		r.Preload(Day, time.Now(), usage)
		r.gate("a").Charge(Up, 300)
		for _, step := range []struct {
			what   string
			config Config
			over   bool
		}{
			{"set later", withQuota(1000), true},
			{"raised", withQuota(1001), false},
			{"removed with its user", Config{}, false},
			{"added again", withQuota(1000), true},
		} {
			r.configure(step.config)
			if err := r.User("a").OverQuota(); (err != nil) != step.over {
				t.Errorf("%s: OverQuota = %v", step.what, err)
			}
		}
	})
}
