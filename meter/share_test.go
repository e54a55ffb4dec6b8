package meter

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestShares(t *testing.T) {
	type flows struct {
		user  string
		count int
		load  load
	}
	bulk, down := load{}, load{dir: Down}
	flood := load{size: 1200, datagram: true}
	link := Limits{Rate: 4 * mb}
	priorities := map[string]Limits{"h": {Priority: PriorityHigh}, "l": {Priority: PriorityLow}}
	const part = 4.0 * mb / 21
	for name, tt := range map[string]struct {
		config Config
		flows  []flows
		want   map[string]float64
	}{
		"one flow against thirty": {Config{Root: link},
			[]flows{{"a", 1, bulk}, {"b", 30, bulk}}, map[string]float64{"a": 2 * mb, "b": 2 * mb}},
		"one flow that is slow to come back": {Config{Root: link},
			[]flows{{"a", 1, load{gap: 5 * time.Millisecond}}, {"b", 30, bulk}}, map[string]float64{"a": 2 * mb, "b": 2 * mb}},
		"a stream against a datagram flood": {Config{Root: link},
			[]flows{{"a", 1, bulk}, {"b", 30, flood}}, map[string]float64{"a": 2 * mb, "b": 2 * mb}},
		"one association against streams": {Config{Root: link},
			[]flows{{"a", 1, load{size: 1200, datagram: true, gap: 400 * time.Microsecond}}, {"b", 30, bulk}},
			map[string]float64{"a": 2 * mb, "b": 2 * mb}},
		"both directions against one": {Config{Root: link},
			[]flows{{"a", 2, bulk}, {"a", 2, down}, {"b", 1, down}}, map[string]float64{"a": 2 * mb, "b": 2 * mb}},
		"priorities": {Config{Root: link, Users: priorities},
			[]flows{{"h", 1, bulk}, {"n", 1, bulk}, {"l", 1, bulk}}, map[string]float64{"h": 16 * part, "n": 4 * part, "l": part}},
		"priorities against many flows": {Config{Root: link, Users: priorities},
			[]flows{{"h", 1, load{size: 1200, gap: 200 * time.Microsecond}}, {"n", 10, bulk}, {"l", 30, bulk}},
			map[string]float64{"h": 16 * part, "n": 4 * part, "l": part}},
		"what one leaves goes to the others": {Config{Root: link, Users: map[string]Limits{"a": {Rate: mb / 2}}},
			[]flows{{"a", 5, bulk}, {"b", 1, load{size: 5000, gap: 10 * time.Millisecond}}, {"c", 1, bulk}, {"d", 9, bulk}},
			map[string]float64{"a": mb / 2, "c": 1.5 * mb, "d": 1.5 * mb}},
		"a group is one child, and passes its priority on": {Config{Root: Limits{Rate: 5 * mb},
			Groups: map[string]Limits{"g": {Priority: PriorityHigh}},
			Users:  map[string]Limits{"a": {Parent: "g"}, "b": {Parent: "g", Priority: PriorityNormal}}},
			[]flows{{"a", 1, bulk}, {"b", 5, bulk}, {"c", 5, bulk}}, map[string]float64{"a": 3.2 * mb, "b": 0.8 * mb, "c": mb}},
		"a household and its guests": {Config{Root: Limits{Down: 9.5 * mb, Up: 1.8 * mb},
			Groups: map[string]Limits{"family": {}, "guests": {Priority: PriorityLow, Rate: 3 * mb}},
			Users: map[string]Limits{
				"ann": {Parent: "family"}, "backup": {Parent: "family", Priority: PriorityLow}, "visitor": {Parent: "guests"},
			}},
			[]flows{{"ann", 1, down}, {"backup", 4, down}, {"visitor", 9, down}},
			map[string]float64{"ann": 6.08 * mb, "backup": 1.52 * mb, "visitor": 1.9 * mb}},
		"nested groups": {Config{Root: link,
			Groups: map[string]Limits{"outer": {Rate: mb}, "inner": {Parent: "outer", Rate: 3 * mb}},
			Users:  map[string]Limits{"a": {Parent: "inner"}, "b": {Parent: "inner"}, "c": {Parent: "outer"}}},
			[]flows{{"a", 1, bulk}, {"b", 5, bulk}, {"c", 2, bulk}, {"d", 1, bulk}},
			map[string]float64{"a": mb / 4, "b": mb / 4, "c": mb / 2, "d": 3 * mb}},
		"downloading costs no share of the uplink": {Config{Root: Limits{Up: mb, Down: 4 * mb}},
			[]flows{{"a", 3, down}, {"a", 1, bulk}, {"b", 3, bulk}}, map[string]float64{"a": 4.5 * mb, "b": mb / 2}},
		"rate and up together": {Config{Root: Limits{Rate: 4 * mb, Up: mb}},
			[]flows{{"a", 3, down}, {"b", 3, bulk}}, map[string]float64{"a": 3 * mb, "b": mb}},
		"a download at the user's rate leaves room for their turn on a full uplink": {
			Config{Root: Limits{Up: mb}, Users: map[string]Limits{"a": {Rate: 2 * mb}}},
			[]flows{{"a", 3, down}, {"a", 1, bulk}, {"b", 3, bulk}}, map[string]float64{"a": 2 * mb, "b": mb / 2}},
		"the smaller of user_rate and the user's own": {Config{UserRate: mb, Users: map[string]Limits{"a": {Rate: mb / 2}, "b": {Rate: 2 * mb}}},
			[]flows{{"a", 1, bulk}, {"b", 1, bulk}, {"c", 1, bulk}}, map[string]float64{"a": mb / 2, "b": mb, "c": mb}},
		"eight streams and datagrams have one rate": {Config{UserRate: mb},
			[]flows{{"a", 4, bulk}, {"a", 4, down}, {"a", 1, flood}}, map[string]float64{"a": mb}},
		"ignoring the parent": {Config{Root: Limits{Rate: mb}, Users: map[string]Limits{"a": {IgnoreParent: true, Rate: 3 * mb}}},
			[]flows{{"a", 1, bulk}, {"b", 1, bulk}}, map[string]float64{"a": 3 * mb, "b": mb}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, tt.config)
				for _, f := range tt.flows {
					r.start(f.user, f.count, f.load)
				}
				r.expectSpeeds(tt.want)
			})
		})
	}
}

func TestIgnoringTheParentSpendsItsBalanceButLeavesNoDebt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{Root: Limits{Rate: 10_000}, Users: map[string]Limits{"a": {IgnoreParent: true}}})
		start := time.Now()
		move(t, r.gate("a"), Up, 100*mb)
		b := r.gate("b")
		move(t, b, Up, 1000)
		took(t, start, 0)
		move(t, b, Up, 1)
		took(t, start, 100*time.Millisecond)
		if got := r.Status()[0].Payload.Up; got != 100*mb+1001 {
			t.Errorf("the root counted %d", got)
		}
	})
}

func TestHundredUsersAreEqual(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{Root: Limits{Rate: 4 * mb}})
		var users []*UserCounter
		for i := range 100 {
			r.start(fmt.Sprint(i), 1+i%7, load{dir: Direction(i % 2)})
			users = append(users, r.User(fmt.Sprint(i)))
		}
		time.Sleep(2 * time.Second)
		index := jain(speeds(10*time.Second, users...))
		t.Logf("Jain's index is %.5f", index)
		if index < 0.999 {
			t.Error("want at least 0.999")
		}
	})
}

func TestBytesThatNobodyElseWantedAreNotRepaid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{Root: Limits{Rate: 4 * mb}})
		var users []*UserCounter
		for i := range 100 {
			users = append(users, r.User(fmt.Sprint(i)))
			move(t, r.gate(fmt.Sprint(i)), Up, 100) // a request
		}
		for i := range 20 { // the first answers empty the full bucket
			move(t, r.gate(fmt.Sprint(i)), Down, 200_000)
		}
		for i := range 100 {
			r.start(fmt.Sprint(i), 1, load{dir: Down})
		}
		time.Sleep(time.Second)
		if index := jain(speeds(4*time.Second, users...)); index < 0.995 {
			t.Errorf("Jain's index is %.4f", index)
		}
	})
}

func TestSmallTransfersGoFirst(t *testing.T) {
	for _, tt := range []struct {
		others int
		pause  time.Duration
	}{{1, 17 * time.Millisecond}, {1, 333 * time.Millisecond}, {100, 17 * time.Millisecond}, {100, 333 * time.Millisecond}} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, Config{Root: Limits{Rate: 4 * mb}})
			r.start("heavy", 30, load{})
			for i := range tt.others {
				r.start(fmt.Sprint(i), 1, load{})
			}
			time.Sleep(2 * time.Second)
			echo := r.gate("heavy")
			var waits []time.Duration
			for range 100 {
				start := time.Now()
				move(t, echo, Up, 64)
				move(t, echo, Down, 64)
				waits = append(waits, time.Since(start))
				time.Sleep(tt.pause)
			}
			slices.Sort(waits)
			t.Logf("%+v: p95 is %v", tt, waits[94])
			if waits[94] > 2*turnTime {
				t.Errorf("want at most %v", 2*turnTime)
			}
		})
	}
}

func TestAUsersOwnFlowsCannotStarveTheirDownload(t *testing.T) {
	for name, tt := range map[string]struct {
		want    float64
		disturb func(*rig)
	}{
		"a datagram flood": {mb / 2, func(r *rig) { r.start("a", 1, load{size: 100, datagram: true}) }},
		"a flood that never waits": {mb, func(r *rig) {
			g := r.gate("a")
			r.flows.Go(func() {
				for ; r.ctx.Err() == nil; time.Sleep(500 * time.Microsecond) {
					g.TryDatagram(Up, 1200)
				}
			})
		}},
		// Four flows at a time would leave a fifth; new flows gain a little by starting at the clock.
		"new flows without end": {mb / 6.0, func(r *rig) {
			for range 4 {
				r.flows.Go(func() {
					for r.ctx.Err() == nil {
						g := r.gate("a")
						_, _ = load{size: 2000}.transfer(g)
						g.Close()
					}
				})
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, Config{UserRate: mb})
				download := r.start("a", 1, load{dir: Down})
				tt.disturb(r)
				time.Sleep(2 * time.Second)
				// A grant can fall on either side of the window's edge; one is 0.5% of the smallest share.
				near(t, "the download", speeds(5*time.Second, download...)[0], tt.want, 0.05)
			})
		})
	}
}
