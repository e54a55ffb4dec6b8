package meter

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// TimeOfDay is a reading of the wall clock, in minutes after midnight.
type TimeOfDay int

const minutesInDay = 24 * 60

// String returns a 24-hour time such as "22:00".
func (t TimeOfDay) String() string { return fmt.Sprintf("%02d:%02d", t/60, t%60) }

// MarshalText returns t.String().
func (t TimeOfDay) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText reads what String writes. "24:00" is the midnight that ends a day.
func (t *TimeOfDay) UnmarshalText(text []byte) error {
	clock := strings.TrimSpace(string(text))
	if clock == "24:00" {
		*t = minutesInDay
		return nil
	}
	parsed, err := time.Parse("15:04", clock)
	if err != nil {
		return fmt.Errorf(`%.40q is not a time of day: use 24 hours, such as "06:30" or "22:00"`, text)
	}
	*t = TimeOfDay(parsed.Hour()*60 + parsed.Minute())
	return nil
}

// Schedule is a weekly window in local time. From is inclusive and To exclusive; a To that is
// not after From falls on the next day. Each edge is the first moment at which
// the clock shows that time or later, so an hour that daylight saving repeats
// switches once, and an edge in an hour that it skips comes at the jump.
type Schedule struct {
	From, To TimeOfDay
	Days     []time.Weekday // on which the window starts; none means all
	location *time.Location // nil means time.Local
}

func (s *Schedule) validate() error {
	if min(s.From, s.To) < 0 || max(s.From, s.To) > minutesInDay {
		return errors.New("the alt speed's from and to must be between 00:00 and 24:00")
	}
	return nil
}

// at reports whether t is in the window, and when that next changes: the zero
// time if it never does.
func (s *Schedule) at(t time.Time) (on bool, until time.Time) {
	const horizon = 15 // days: a whole week, even if a jump swallows one window
	location := cmp.Or(s.location, time.Local)
	year, month, day := t.In(location).Date()
	for offset := -2; offset <= horizon; offset++ {
		date := time.Date(year, month, day+offset, 0, 0, 0, 0, time.UTC)
		if len(s.Days) > 0 && !slices.Contains(s.Days, date.Weekday()) {
			continue
		}
		start := s.From.on(date, location)
		if s.To <= s.From {
			date = date.AddDate(0, 0, 1)
		}
		end := s.To.on(date, location)
		switch {
		case !end.After(t) || !end.After(start):
		case !start.After(t), on && !start.After(until):
			on, until = true, end
		case on:
			return true, until
		default:
			return false, start
		}
	}
	if until.Sub(t) > 8*24*time.Hour { // the windows join up all week
		return true, time.Time{}
	}
	return on, until
}

// on returns the first moment at which clocks in location show t, or later, on
// date, which is a midnight in UTC. time.Date leaves that open around a change
// of offset.
func (t TimeOfDay) on(date time.Time, location *time.Location) time.Time {
	shown := date.Add(time.Duration(t) * time.Minute)
	for from := shown.Add(-24 * time.Hour).In(location); ; {
		_, offset := from.Zone()
		_, zoneEnd := from.ZoneBounds()
		moment := shown.Add(-time.Duration(offset) * time.Second).In(location)
		switch {
		case moment.Before(from):
			return from
		case !zoneEnd.After(from) || moment.Before(zoneEnd):
			return moment
		}
		from = zoneEnd
	}
}
