package config

import (
	"errors"
	"strings"
	"time"
)

// Duration is a time.Duration that is never negative. Zero means the default.
type Duration time.Duration

// UnmarshalText reads Go's form of a duration.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(strings.ReplaceAll(string(text), " ", ""))
	if err != nil || parsed < 0 {
		return errors.New("want a duration with a unit, such as 30s, 5m or 1h30m")
	}
	*d = Duration(parsed)
	return nil
}

func (d Duration) String() string { return time.Duration(d).String() }

// Instant is a moment, held in UTC. The zero Instant is never.
type Instant struct{ Time time.Time }

// UnmarshalText reads an ISO date, alone or with a time. With no offset it is in UTC.
func (i *Instant) UnmarshalText(text []byte) error {
	s := strings.ToUpper(strings.Replace(string(text), " ", "T", 1))
	if s == "NEVER" {
		*i = Instant{}
		return nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", "2006-01-02T15:04"} {
		if t, err := time.Parse(layout, s); err == nil && t.UTC().Year() >= 1970 && t.UTC().Year() <= 9999 {
			i.Time = t.UTC()
			return nil
		}
	}
	return errors.New("want a date as year-month-day, such as 2030-01-31 or 2030-01-31T18:00:00+01:00, or never")
}

func (i Instant) String() string {
	if i.Time.IsZero() {
		return "never"
	}
	return i.Time.Format(time.RFC3339Nano)
}

// Weekday is a day of the week.
type Weekday time.Weekday

// UnmarshalText reads an English day, in full or its first three letters.
func (w *Weekday) UnmarshalText(text []byte) error {
	name := strings.TrimSpace(string(text))
	for day := time.Sunday; day <= time.Saturday; day++ {
		if strings.EqualFold(name, day.String()) || strings.EqualFold(name, Weekday(day).String()) {
			*w = Weekday(day)
			return nil
		}
	}
	return errors.New("want one of mon, tue, wed, thu, fri, sat and sun")
}

func (w Weekday) String() string { return strings.ToLower(time.Weekday(w).String()[:3]) }
