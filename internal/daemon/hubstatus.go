package daemon

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/config"
)

// addHubStatus names the hub's peers, and holds each published port to what its agent says.
func (d *Daemon) addHubStatus(now *running, status *admin.Status) {
	hub := now.state.Hub
	if hub == nil {
		return
	}
	status.Hub = &admin.Hub{
		Tunnel: hub.Tunnel, Endpoint: now.told.String(), Addresses: hub.Addresses(), Peers: len(hub.Admitted),
		Agents: map[string]admin.Agent{}, AgentCount: len(hub.Agents),
	}
	for name, account := range hub.Agents {
		report := d.control.Report(account)
		status.Hub.Agents[name] = admin.Agent{Connected: report.Connected, LastHeard: report.Heard, Ephemeral: account.Orders.Membership.Ephemeral}
	}

	holders := make(map[string]config.Holder, len(hub.Holders))
	for key, holder := range hub.Holders {
		holders[key.String()] = holder
	}
	t := status.Tunnels[hub.Tunnel]
	t.Peers = slices.DeleteFunc(t.Peers, func(p admin.Peer) bool { return holders[p.PublicKey].Kind == config.KindInvite })
	for i := range t.Peers {
		name := holders[t.Peers[i].PublicKey].Name
		t.Peers[i].Name, t.Peers[i].User = name, now.state.Peers[name].User
	}
	status.Tunnels[hub.Tunnel] = t

	for name, rule := range now.state.Rules {
		if rule.Type != config.Publish {
			continue
		}
		shown, bound := status.Rules[name]
		if !bound {
			shown = admin.Rule{Type: string(rule.Type), Proto: string(rule.Proto), Listen: rule.Listen.String(), Agent: rule.Agent, To: rule.To.String(), Refusals: d.refusals.Totals(name)}
		}
		if problem := d.agentProblem(now, name); problem != "" && (!bound || shown.State == admin.RuleAccepting) {
			shown.State, shown.Error = admin.RulePending, problem
		}
		status.Rules[name] = shown
	}
}

// agentProblem says why a published port's agent is not known to serve it.
func (d *Daemon) agentProblem(now *running, rule string) string {
	agent := now.state.Rules[rule].Agent
	account, joined := now.agents()[agent]
	if !joined {
		return fmt.Sprintf("agent %s has not joined", agent)
	}
	switch report := d.control.Report(account); {
	case !report.Connected:
		return fmt.Sprintf("agent %s is not connected", agent)
	case !report.Current:
		return fmt.Sprintf("agent %s has not answered yet", agent)
	case report.Problems[rule] != "":
		return fmt.Sprintf("agent %s: %s", agent, report.Problems[rule])
	}
	return ""
}

// awaitAgent gives the agent of a published port a moment to take it up, so
// that the port works when the call returns, or the caller hears why not.
func (d *Daemon) awaitAgent(ctx context.Context, now *running, rule string) (warnings []string) {
	const patience = 3 * time.Second
	if where := d.servedElsewhere(now, rule); where != "" {
		return []string{fmt.Sprintf("rule %s: %s", rule, where)}
	}
	account, joined := now.agents()[now.state.Rules[rule].Agent]
	if !joined {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	d.control.AwaitReport(ctx, account)
	if problem := d.agentProblem(now, rule); problem != "" {
		return []string{fmt.Sprintf("rule %s is pending: %s", rule, problem)}
	}
	return nil
}
