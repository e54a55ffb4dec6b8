package meter

import (
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata" // the zones below, on any host
)

func TestSchedule(t *testing.T) {
	const layout = "2006-01-02 15:04 MST"
	nights := Schedule{From: 22 * 60, To: 6 * 60, Days: []time.Weekday{time.Monday, time.Tuesday}}
	daily := func(from, to TimeOfDay) Schedule { return Schedule{From: from, To: to} }
	// 1 March 2027 is a Monday. New York skips 02:00 to 03:00 on 14 March, and
	// repeats 01:00 to 02:00 on 7 November. Berlin repeats 02:00 to 03:00 on 31 October.
	for _, tt := range []struct {
		zone     string
		schedule Schedule
		at       string
		on       bool
		until    string
	}{
		{"UTC", nights, "2027-03-01 03:00 UTC", false, "2027-03-01 22:00 UTC"},
		{"UTC", nights, "2027-03-01 22:00 UTC", true, "2027-03-02 06:00 UTC"},
		{"UTC", nights, "2027-03-03 05:59 UTC", true, "2027-03-03 06:00 UTC"},
		{"UTC", nights, "2027-03-03 06:00 UTC", false, "2027-03-08 22:00 UTC"},
		{"UTC", Schedule{Days: []time.Weekday{time.Saturday, time.Sunday}}, "2027-03-06 12:00 UTC", true, "2027-03-08 00:00 UTC"},
		{"UTC", daily(18*60, 24*60), "2027-03-01 23:59 UTC", true, "2027-03-02 00:00 UTC"},
		{"UTC", daily(9*60, 9*60), "2027-03-01 03:00 UTC", true, "0001-01-01 00:00 UTC"},
		{"America/New_York", daily(22*60, 6*60), "2027-03-13 23:00 EST", true, "2027-03-14 06:00 EDT"},
		{"America/New_York", daily(22*60, 6*60), "2027-11-06 23:00 EDT", true, "2027-11-07 06:00 EST"},
		{"America/New_York", daily(150, 4*60), "2027-03-14 01:45 EST", false, "2027-03-14 03:00 EDT"},
		{"America/New_York", daily(130, 150), "2027-03-14 01:45 EST", false, "2027-03-15 02:10 EDT"},
		{"America/New_York", daily(0, 90), "2027-11-07 01:15 EDT", true, "2027-11-07 01:30 EDT"},
		{"America/New_York", daily(0, 90), "2027-11-07 01:15 EST", false, "2027-11-08 00:00 EST"},
		{"America/New_York", daily(90, 4*60), "2027-11-07 01:15 EST", true, "2027-11-07 04:00 EST"},
		{"Europe/Berlin", daily(150, 4*60), "2027-10-31 02:15 CEST", false, "2027-10-31 02:30 CEST"},
		{"Europe/Berlin", daily(22*60, 6*60), "2040-12-31 23:00 CET", true, "2041-01-01 06:00 CET"},
	} {
		location, err := time.LoadLocation(tt.zone)
		if err != nil {
			t.Fatal(err)
		}
		at, err := time.ParseInLocation(layout, tt.at, location)
		if err != nil {
			t.Fatal(err)
		}
		tt.schedule.location = location
		if on, until := tt.schedule.at(at); on != tt.on || until.Format(layout) != tt.until {
			t.Errorf("%v to %v at %s: %v until %s; want %v until %s",
				tt.schedule.From, tt.schedule.To, tt.at, on, until.Format(layout), tt.on, tt.until)
		}
	}
}

func TestAltSpeedFollowsScheduleAndHand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := Config{
			Root: Limits{Rate: 4 * mb},
			Alt:  &Alt{Rate: mb, Schedule: &Schedule{From: 22 * 60, To: 6 * 60, location: time.UTC}},
		}
		r := newRig(t, config)
		expect := func(rate Rate, by string, events ...string) {
			t.Helper()
			r.expectEvents(events...)
			if got, alt := r.Status()[0].Rate, r.Alt(); got != rate || alt.By != by {
				t.Errorf("at %v: %v by %q, want %v by %q", time.Now().UTC(), got, alt.By, rate, by)
			}
		}
		expect(mb, bySchedule, "alt speed is on, switched by schedule")
		time.Sleep(6*time.Hour - 1)
		expect(mb, bySchedule)
		time.Sleep(time.Nanosecond)
		expect(4*mb, bySchedule, "alt speed is off, switched by schedule")

		if err := r.SetAlt(true, "alice"); err != nil {
			t.Fatal(err)
		}
		r.configure(config)
		time.Sleep(16*time.Hour - 1)
		expect(mb, "alice", "alt speed is on, switched by alice")
		time.Sleep(time.Nanosecond)
		expect(mb, bySchedule)
		time.Sleep(8 * time.Hour)
		expect(4*mb, bySchedule, "alt speed is off, switched by schedule")

		r.start("a", 2, load{})
		_ = r.SetAlt(true, "bob")
		r.expectSpeeds(map[string]float64{"a": mb})
		r.configure(Config{Root: config.Root})
		r.expectSpeeds(map[string]float64{"a": 4 * mb})
		if r.SetAlt(true, "bob") == nil {
			t.Error("switched an alt speed that is not set")
		}
	})
}
