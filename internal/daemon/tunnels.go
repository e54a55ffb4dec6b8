package daemon

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync/atomic"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/tunnel"
)

// A liveTunnel is a tunnel and the name it goes by, which a reload may change.
type liveTunnel struct {
	*tunnel.Tunnel
	name atomic.Pointer[string]
}

// A tunnelPlan is the tunnels of a new state, with every UDP port already open.
type tunnelPlan struct {
	next    map[string]*liveTunnel
	opened  []*liveTunnel
	changes []*tunnel.Change
	dropped map[string]*liveTunnel
}

func (d *Daemon) prepareTunnels(old *running, next *config.State) (*tunnelPlan, error) {
	plan := &tunnelPlan{next: map[string]*liveTunnel{}, dropped: maps.Clone(old.tunnels)}
	for name := range next.Tunnels {
		delete(plan.dropped, name)
	}
	for _, name := range slices.Sorted(maps.Keys(next.Tunnels)) {
		if err := d.prepareTunnel(plan, old, name, next.Tunnels[name].WireGuard); err != nil {
			plan.rollback()
			return nil, fmt.Errorf("tunnel %s: %w", name, err)
		}
	}
	return plan, nil
}

func (d *Daemon) prepareTunnel(plan *tunnelPlan, old *running, name string, want tunnel.Config) (err error) {
	former := name
	if old.tunnels[name] == nil {
		former = plan.adopt(old.state, want)
	}
	live := old.tunnels[former]
	if name == config.HubTunnel && old.identity != nil && old.identity.Endpoint != want.Peers[0].Endpoint {
		// The node that the agent has left has the same key, and could draw it back at its old port.
		plan.dropped[name], live = live, nil
	}
	if live == nil {
		live = new(liveTunnel)
		live.name.Store(&name)
		log := d.log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return tunnelCore{core, &live.name} }))
		if live.Tunnel, err = tunnel.Open(want, tunnel.Options{Buffers: d.buffers, Log: log}); err != nil {
			return err
		}
		plan.opened = append(plan.opened, live)
	} else if !reflect.DeepEqual(old.state.Tunnels[former].WireGuard, want) {
		change, err := live.Prepare(want)
		if err != nil {
			return err
		}
		plan.changes = append(plan.changes, change)
	}
	plan.next[name] = live
	return nil
}

// adopt finds the tunnel that was renamed to become want, if any. Opening a
// second one would fight the first for its port or its sessions.
func (p *tunnelPlan) adopt(old *config.State, want tunnel.Config) (former string) {
	for _, name := range slices.Sorted(maps.Keys(p.dropped)) {
		had := old.Tunnels[name].WireGuard
		if had.PrivateKey == want.PrivateKey || had.ListenPort == want.ListenPort && want.ListenPort != 0 {
			delete(p.dropped, name)
			return name
		}
	}
	return ""
}

func (p *tunnelPlan) commit() {
	for name, live := range p.next {
		live.name.Store(&name)
	}
	for _, change := range p.changes {
		change.Commit()
	}
}

// closeDropped comes once no rule or route leads to them.
func (p *tunnelPlan) closeDropped() {
	for _, live := range p.dropped {
		live.Close()
	}
}

func (p *tunnelPlan) rollback() {
	for _, change := range p.changes {
		change.Rollback()
	}
	for _, live := range p.opened {
		live.Close()
	}
}
