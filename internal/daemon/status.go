package daemon

import (
	"cmp"
	"net/http"
	"net/netip"
	"os"
	"slices"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/meter"
	"github.com/wgft/wgft/resource"
	"github.com/wgft/wgft/tunnel"
)

// Status returns the daemon at this moment. It never waits for a change.
func (d *Daemon) Status() admin.Status {
	now := d.running.Load()
	status := admin.Status{
		Version: d.options.Version, PID: os.Getpid(), Started: d.started,
		Pools: map[string]admin.Pool{"tcp": poolStatus(d.tcp), "udp": poolStatus(d.udp)},
		Rules: map[string]admin.Rule{}, Tunnels: map[string]admin.Tunnel{},
		Groups: map[string]admin.Node{}, Users: map[string]admin.Node{},
		AltSpeed: d.altSpeed(), Egress: map[string][]netip.Addr{}, Failover: map[string]string{}, Role: string(now.state.Role),
	}
	for name, live := range d.doors.rules() {
		if rule, committed := now.state.Rules[name]; committed {
			status.Rules[name] = admin.Rule{
				State: string(live.State), Error: errorText(live.Err), Type: string(rule.Type), Proto: string(rule.Proto),
				Listen: boundTo(rule, live), On: rule.On, Via: rule.Via, Agent: rule.Agent, To: rule.To.String(),
				Flows: live.Flows, Dropped: live.Dropped, Refusals: d.refusals.Totals(name),
			}
			for proto, pool := range map[config.Proto]*resource.Pool{config.TCP: d.tcp, config.UDP: d.udp} {
				if drawsOn(rule, proto) {
					status.Pools[string(proto)].Rules[name] = pool.RuleFlows(name)
				}
			}
		}
	}
	for name, live := range now.tunnels {
		status.Tunnels[name] = tunnelStatus(live.Status(), now.state.Tunnels[name].WireGuard.PrivateKey.Public())
	}
	for name, outbound := range now.outbounds {
		if active := outbound.Active(); active != "" {
			status.Failover[name] = active
		} else if _, isTunnel := now.tunnels[name]; !isTunnel && !now.state.Outbounds[name].IsProxy() {
			status.Egress[name] = outbound.Egress()
		}
	}
	d.addHubStatus(now, &status)
	d.addMemberStatus(now, &status)
	d.addFleetStatus(now, &status)
	d.addPanelStatus(now, &status)
	for _, account := range d.tree.Status() {
		switch node := nodeStatus(account); account.Account.Kind {
		case meter.KindRoot:
			status.Bandwidth = node
		case meter.KindGroup:
			node.Parent = now.state.Groups[account.Account.Name].Parent
			status.Groups[account.Account.Name] = node
		case meter.KindUser:
			node.Parent = now.state.Users[account.Account.Name].Group
			status.Users[account.Account.Name] = node
		}
	}
	status.UserCount = len(status.Users)
	if port := d.web.port.Load(); port != nil {
		status.Admin = port.bound.String()
	}
	if d.disk.ledger != nil {
		status.StoreError = cmp.Or(status.StoreError, errorText(d.disk.ledger.Err()))
	}
	return status
}

func drawsOn(rule config.Rule, proto config.Proto) bool {
	return rule.Type == config.Proxy || rule.Type == config.Exit || rule.Proto == proto
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func poolStatus(p *resource.Pool) admin.Pool {
	return admin.Pool{InUse: p.InUse(), Total: p.Total(), RuleCap: p.RuleCap(), Reserve: p.Reserve(), Rules: map[string]int{}}
}

func tunnelStatus(s tunnel.Status, key tunnel.PublicKey) admin.Tunnel {
	t := admin.Tunnel{State: string(s.State), Error: s.Problem, PublicKey: key.String(), ListenPort: s.ListenPort, Peers: []admin.Peer{}}
	for _, p := range s.Peers {
		peer := admin.Peer{PublicKey: p.PublicKey.String(), LastHandshake: p.LastHandshake, Sent: p.Sent, Received: p.Received}
		if p.Endpoint.IsValid() {
			peer.Endpoint = p.Endpoint.String()
		}
		t.Peers = append(t.Peers, peer)
	}
	slices.SortFunc(t.Peers, func(a, b admin.Peer) int { return cmp.Compare(a.PublicKey, b.PublicKey) })
	return t
}

func nodeStatus(s meter.Status) admin.Node {
	node := admin.Node{
		Up: s.Payload.Up, Down: s.Payload.Down, RawUp: s.Raw.Up, RawDown: s.Raw.Down, UpSpeed: s.Speed.Up, DownSpeed: s.Speed.Down,
		RateLimit: uint64(s.Rate), UpLimit: uint64(s.Up), DownLimit: uint64(s.Down), AtLimit: s.AtRate,
		Running: s.Running, Queued: s.Queued, Paused: s.Paused,
	}
	if s.Limits.Quota.Bytes > 0 {
		node.Quota = &admin.Quota{Used: s.QuotaUsed, Limit: s.Limits.Quota.Bytes, Renews: s.QuotaRenews}
	}
	return node
}

func (d *Daemon) altSpeed() admin.AltSpeed {
	alt := d.tree.Alt()
	return admin.AltSpeed{Configured: alt.Configured, On: alt.On, By: alt.By, Until: alt.Until}
}

// SetAltSpeed switches the root's other limits, until the schedule next changes.
func (d *Daemon) SetAltSpeed(on bool) (admin.AltSpeed, error) {
	if d.tree.SetAlt(on, "the admin API") != nil {
		return admin.AltSpeed{}, admin.Errorf(http.StatusConflict, `there is no alt speed to switch; add [bandwidth.alt] to the config, with a rate, and run "wgft reload"`)
	}
	return d.altSpeed(), nil
}
