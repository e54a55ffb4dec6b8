package daemon

import (
	"context"
	"net"
	"reflect"
	"slices"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/internal/control"
	"github.com/wgft/wgft/policy"
	"github.com/wgft/wgft/relay"
)

// sources are everything that declares a part of the desired state.
type sources struct {
	file   *config.Document
	stored storedEntities
	panel  panelSource
	// endpoint is that of a vpsd's last start.
	endpoint config.Endpoint
	// nodes are the endpoints of a fleet.
	nodes []string
	// identity and pushed are an agent's, once it has joined a vpsd.
	identity *control.Identity
	pushed   []control.Published
}

func (s sources) merge() (*config.State, error) {
	store, err := s.stored.document()
	if err != nil {
		return nil, err
	}
	others := []*config.Document{store, config.Remembered(s.endpoint, s.nodes...)}
	if s.identity != nil {
		others = append(others, config.Joined(s.identity.WireGuard(), s.identity.Membership, s.pushed))
	}
	fromPanel, err := s.panel.documents(s.file)
	if err != nil {
		return nil, err
	}
	return config.Merge(s.file, append(others, fromPanel...)...)
}

// running is a committed state and what was built for it. It is never changed.
type running struct {
	sources
	state     *config.State
	tunnels   map[string]*liveTunnel
	outbounds map[string]*relay.Outbound
	router    *policy.Router
	// calls is where agents reach a vpsd.
	calls net.Listener
	// told is the endpoint that a vpsd gives its peers.
	told config.Endpoint
	// forbidden is what no client's flow may reach.
	forbidden []policy.Pattern
}

// Reload reads the files again and applies them.
func (d *Daemon) Reload(context.Context) (applied admin.Applied, err error) {
	d.changing.Lock()
	defer d.changing.Unlock()
	next := d.running.Load().sources
	if next.file, err = d.options.Load(); err == nil {
		applied, err = d.applyWithHeld(next)
	}
	if err != nil {
		d.log.Error("not reloaded, and nothing has changed: " + err.Error())
		return applied, err
	}
	d.log.Info("reloaded")
	return applied, nil
}

// apply makes the sources the running state, or changes nothing. keep, if it is
// not nil, is the last step that may fail. The caller holds d.changing.
func (d *Daemon) apply(from sources, keep func() error) (admin.Applied, error) {
	state, err := from.merge()
	if err != nil {
		return admin.Applied{}, err
	}
	return d.applyState(from, state, "", keep)
}

// applyState takes the name of a user if nothing else has changed, to spare comparing them all.
func (d *Daemon) applyState(from sources, state *config.State, onlyUser string, keep func() error) (admin.Applied, error) {
	if d.isStopping() {
		return admin.Applied{}, errStopping
	}
	old := d.running.Load()
	tunnels, err := d.prepareTunnels(old, state)
	if err != nil {
		return admin.Applied{}, err
	}
	next := &running{sources: from, state: state, tunnels: tunnels.next, router: old.router}
	if next.calls, err = next.listenForCalls(old); err != nil {
		tunnels.rollback()
		return admin.Applied{}, err
	}
	web, err := d.prepareWeb(next)
	if err != nil {
		next.closeCallsUnless(old)
		tunnels.rollback()
		return admin.Applied{}, err
	}
	next.outbounds, next.forbidden = d.outboundsAfter(old, next), append(next.ownServices(), web.forbidden()...)
	if !reflect.DeepEqual(old.state.Routes, state.Routes) {
		next.router = policy.NewRouter(state.PolicyRoutes())
	}
	before := d.doors.rules()
	ports := d.doors.prepare(d.engineRules(next))
	if keep != nil {
		if err := keep(); err != nil {
			ports.rollback()
			web.rollback()
			next.closeOutboundsUnless(old.outbounds)
			next.closeCallsUnless(old)
			tunnels.rollback()
			return admin.Applied{}, err
		}
	}

	// What rules lead to is in place before they accept, and goes only after they have let go.
	if onlyUser != "" {
		d.commitUser(state, onlyUser)
	} else {
		d.retireUsers(old.state, state)
		tunnels.commit()
		d.commitUsers(old.state, state)
	}
	if !slices.Equal(old.forbidden, next.forbidden) {
		d.path.Forbid(next.forbidden)
	}
	d.path.SetRouting(next.router, next.outbounds)
	ports.commit()
	next.told = next.hubEndpoint(old)
	d.running.Store(next)
	d.limitMemory()
	d.commitHub(old, next)
	web.commit()
	old.closeOutboundsUnless(next.outbounds)
	tunnels.closeDropped()
	return d.announce(old.state, state, before), nil
}
