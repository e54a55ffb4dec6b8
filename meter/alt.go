package meter

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

const bySchedule = "schedule"

// Alt is a second set of rates for the root. While it is on it replaces all
// three, so one left at zero is then unlimited.
type Alt struct {
	Rate, Up, Down Rate
	Schedule       *Schedule // nil: by hand only
}

// AltStatus says whether the alt speed is on, and why.
type AltStatus struct {
	Configured bool
	On         bool
	By         string    // "schedule", or who called SetAlt
	Until      time.Time // the schedule's next change
}

type altState struct {
	config *Alt
	status AltStatus
	manual bool // until status.Until
	told   bool // On, as of the last event
}

// SetAlt switches the alt speed by hand, until the schedule's next change. The
// status and the event name by as who did it.
func (t *Tree) SetAlt(on bool, by string) error {
	now := t.lock()
	defer t.unlock()
	if t.alt.config == nil {
		return errors.New("no alt speed is set: give its rates under [bandwidth.alt]")
	}
	t.calendarLocked(now)
	t.alt.manual, t.alt.status.On, t.alt.status.By = true, on, by
	t.calendarLocked(now)
	return nil
}

// Alt returns the state of the alt speed.
func (t *Tree) Alt() AltStatus {
	t.lock()
	defer t.unlock()
	return t.alt.status
}

func (a *altState) configure(config *Alt, wall time.Time) {
	a.expire(wall)
	if config == nil {
		*a = altState{told: a.told}
		return
	}
	own := *config
	if config.Schedule != nil {
		schedule := *config.Schedule
		schedule.Days = slices.Clone(schedule.Days)
		own.Schedule = &schedule
	}
	a.config, a.status.Configured = &own, true
}

func (a *altState) expire(wall time.Time) {
	if until := a.status.Until; !until.IsZero() && !wall.Before(until) {
		a.manual = false
	}
}

// follow applies the schedule, and reports whether On has changed since the last call.
func (a *altState) follow(wall time.Time) (switched bool) {
	a.expire(wall)
	on, by := false, ""
	a.status.Until = time.Time{}
	if a.config != nil && a.config.Schedule != nil {
		on, a.status.Until = a.config.Schedule.at(wall)
		by = bySchedule
	}
	if !a.manual {
		a.status.On, a.status.By = on, by
	}
	switched, a.told = a.status.On != a.told, a.status.On
	return switched
}

func (a *altState) event() Event {
	message := "alt speed is off"
	if a.status.On {
		message = "alt speed is on"
	}
	if a.status.By != "" {
		message += fmt.Sprintf(", switched by %s", a.status.By)
	}
	return Event{Message: message}
}
