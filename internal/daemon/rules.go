package daemon

import (
	"net/netip"
	"slices"
	"time"

	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/internal/control"
	"github.com/wgft/wgft/policy"
	"github.com/wgft/wgft/proxyrelay"
	"github.com/wgft/wgft/relay"
	"github.com/wgft/wgft/tunnel"
)

// engineRules returns the rules of a state as the engine takes them.
func (d *Daemon) engineRules(next *running) (forwards []relay.Rule, proxies []proxyrelay.Rule) {
	if d.options.GuestsOnly {
		return nil, nil
	}
	for name, rule := range next.state.Rules {
		engine := relay.Rule{
			Name: name, Proto: rule.Proto.Policy(), To: rule.To.Destination, Via: rule.Via, User: rule.User,
			Admission: next.state.Admission(rule), IdleTimeout: time.Duration(rule.IdleTimeout),
		}
		for port := int(rule.Listen.First); port <= int(rule.Listen.Last); port++ {
			engine.Listen = append(engine.Listen, netip.AddrPortFrom(rule.Listen.Addr, uint16(port)))
		}
		if rule.On != "" {
			engine.On, engine.Tunnel = next.tunnels[rule.On].Stack(), rule.On
		}
		switch rule.Type {
		case config.Forward:
			if rule.PushedAs != "" {
				// vpsd has billed the flow to this agent's user; here it is nobody's.
				engine.Tunnel, engine.AllowTarget = "", allowedBy(next.state.AllowTargets, rule.To.Name)
			}
			forwards = append(forwards, engine)
		case config.Publish:
			if rule.AgentPort.IsValid() {
				engine.To = policy.AddrDestination(rule.AgentPort)
				forwards = append(forwards, proxyrelay.Publish(engine, proxyrelay.Header(rule.ProxyProtocol)))
			}
		case config.Exit:
			engine.Listen, engine.Exit = nil, &relay.Exit{Inside: insideOf(next.state.Tunnels[rule.On].WireGuard)}
			forwards = append(forwards, engine)
		case config.DNS:
			engine.To, engine.DNS = policy.Destination{}, &relay.DNS{Resolvers: rule.To.Resolvers()}
			forwards = append(forwards, engine)
		case config.Proxy:
			proxies = append(proxies, proxyrelay.Rule{
				Name: name, Listen: engine.Listen, On: engine.On, Tunnel: engine.Tunnel, Via: rule.Via, Auth: *rule.Auth, User: rule.User,
				Admission: engine.Admission, IdleTimeout: engine.IdleTimeout,
			})
		}
	}
	return forwards, proxies
}

// declared returns a flow's destination as its rule gives it. A published flow
// really goes to a port of the agent's that the operator never chose.
func (r *running) declared(name string, dst policy.Destination) policy.Destination {
	if rule := r.state.Rules[name]; rule.Type == config.Publish {
		if offset, leads := portOffset(rule, dst); leads {
			dst = rule.To.Destination
			dst.Port += offset
		}
	}
	return dst
}

// allowedBy judges the addresses of a published port's target, which may be a name.
func allowedBy(patterns []policy.Pattern, name string) func(netip.AddrPort) bool {
	return func(addr netip.AddrPort) bool {
		return slices.ContainsFunc(patterns, func(p policy.Pattern) bool {
			return p.Matches(policy.AddrDestination(addr)) || name != "" && p.Matches(policy.Destination{Name: name, Port: addr.Port()})
		})
	}
}

// insideOf returns a tunnel's networks, and those of its peers that lie outside them.
func insideOf(c tunnel.Config) []netip.Prefix {
	var own []netip.Prefix
	for _, network := range c.Addresses {
		if network.Addr() == control.HubEnrolmentAddr {
			network = control.EnrolmentNetwork
		}
		own = append(own, network.Masked())
	}
	inside := slices.Clone(own)
	for _, peer := range c.Peers {
		for _, prefix := range peer.AllowedIPs {
			if !slices.ContainsFunc(own, func(p netip.Prefix) bool { return p.Bits() <= prefix.Bits() && p.Contains(prefix.Addr()) }) {
				inside = append(inside, prefix)
			}
		}
	}
	return inside
}
