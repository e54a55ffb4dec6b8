package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/internal/control"
	"github.com/wgft/wgft/netstack"
)

// A member is an agent's daemon as its vpsd's orders see it.
type member struct {
	daemon *Daemon
	agent  control.Agent

	mu        sync.Mutex
	connected bool
	problem   string // why not, once that is known
}

// startAgent commits an agent's first state, after enrolling if it is to.
func (d *Daemon) startAgent(ctx context.Context, from sources) (applied admin.Applied, err error) {
	if d.options.Invitation != nil {
		if err := from.checkBeforeJoining(); err != nil {
			return applied, err
		}
	}
	if d.disk.dir != nil && !d.options.StateOptional {
		m := &member{daemon: d, agent: control.Agent{
			File: d.disk.dir.Identity(), Invitation: d.options.Invitation, Patience: d.options.JoinPatience, Log: d.log,
		}}
		if from.identity, err = m.agent.Join(ctx); err != nil {
			return applied, err
		} else if from.identity != nil {
			d.member = m
		}
	}
	if d.options.NeedsHub && from.identity == nil {
		return applied, &config.Error{Err: fmt.Errorf("want a FILE, or --join with a string from \"wgft invite\"; the agent of %s has not joined a vpsd", d.disk.dir.Path)}
	}
	return d.apply(from, nil)
}

// checkBeforeJoining finds a mistake in the config while the invite is still unspent.
func (s sources) checkBeforeJoining() error {
	s.identity = new(control.Identity)
	_, err := s.merge()
	return err
}

func (m *member) Stack() *netstack.Stack {
	return m.daemon.running.Load().tunnels[config.HubTunnel].Stack()
}

func (m *member) Obey(id *control.Identity, rules []control.Published) error {
	d := m.daemon
	d.changing.Lock()
	defer d.changing.Unlock()
	old := d.running.Load()
	next := old.sources
	next.identity, next.pushed = id, rules
	if _, err := d.apply(next, nil); err != nil {
		return err
	}
	for name, why := range d.running.Load().state.Declined {
		if old.state.Declined[name] != why {
			d.log.Warn(fmt.Sprintf("not serving vpsd's rule %s: %s", name, why))
		}
	}
	return nil
}

func (m *member) Problems() map[string]string {
	state, problems := m.daemon.running.Load().state, map[string]string{}
	maps.Copy(problems, state.Declined)
	for name, status := range m.daemon.doors.rules() {
		if pushedAs := state.Rules[name].PushedAs; pushedAs != "" && status.Err != nil {
			problems[pushedAs] = status.Err.Error()
		}
	}
	return problems
}

func (m *member) Contact(err error) {
	problem := ""
	if _, answered := errors.AsType[*control.Refusal](err); answered {
		problem = err.Error()
	} else if err != nil {
		problem = "it does not answer: it is stopped, cannot be reached, or has removed this agent"
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if problem != m.problem && err != nil {
		m.daemon.log.Warn("out of touch with vpsd: " + problem)
	} else if problem != m.problem {
		m.daemon.log.Info("in touch with vpsd again")
	}
	m.connected, m.problem = err == nil, problem
}

func (d *Daemon) addMemberStatus(now *running, status *admin.Status) {
	if d.member == nil {
		return
	}
	d.member.mu.Lock()
	defer d.member.mu.Unlock()
	status.Joined = &admin.Joined{
		Name: now.identity.Membership.Name, Endpoint: now.identity.Endpoint.String(), Addresses: now.identity.Membership.Addresses,
		Connected: d.member.connected, Error: d.member.problem, Declined: now.state.Declined,
	}
}
