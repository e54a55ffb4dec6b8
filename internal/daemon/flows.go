package daemon

import (
	"net/http"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/relay"
)

// Flows returns the live flows, oldest first.
func (d *Daemon) Flows() []admin.Flow {
	now, flows := d.running.Load(), []admin.Flow{}
	for _, live := range d.path.Flows() {
		s := live.Status()
		flow := admin.Flow{
			ID: s.ID, Rule: s.Rule, User: s.User, Proto: s.Proto.String(), Src: s.Src.String(), Dst: now.declared(s.Rule, s.Dst).String(),
			Via: s.Via, State: string(s.State), Started: s.Started, Up: s.Up, Down: s.Down, HeldBy: live.Gate().HeldBy(),
		}
		if s.State == relay.Queued {
			flow.Position = live.Gate().Position()
		}
		flows = append(flows, flow)
	}
	return flows
}

// StartFlow lets a queued flow skip the queue.
func (d *Daemon) StartFlow(id uint64) error {
	return d.onFlow(id, func(f *relay.Flow) bool { return f.Gate().Start() })
}

// MoveFlow gives a queued flow another position.
func (d *Daemon) MoveFlow(id uint64, position int) error {
	return d.onFlow(id, func(f *relay.Flow) bool { return f.Gate().Move(position) })
}

// KillFlow resets a flow.
func (d *Daemon) KillFlow(id uint64) error {
	return d.onFlow(id, func(f *relay.Flow) bool { f.Kill(); return true })
}

func (d *Daemon) onFlow(id uint64, act func(*relay.Flow) (done bool)) error {
	flow := d.path.Flow(id)
	switch {
	case flow == nil:
		return admin.Errorf(http.StatusNotFound, "there is no flow %d; it may have ended", id)
	case !act(flow):
		return admin.Errorf(http.StatusConflict, "flow %d is not queued", id)
	}
	return nil
}
