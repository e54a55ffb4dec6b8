package daemon

import (
	"fmt"
	"maps"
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

// doors are the listeners of every rule.
type doors struct {
	forwards *relay.Manager
	proxies  *proxyrelay.Manager
}

func newDoors(path *relay.Path) doors {
	return doors{relay.NewManager(path), proxyrelay.NewManager(path)}
}

// A doorPlan is the rules of a new state, with their new ports bound.
type doorPlan struct {
	doors
	forwardChange *relay.Change
	proxyChange   *proxyrelay.Change
}

func (d doors) prepare(next *running) doorPlan {
	var forwards []relay.Rule
	var proxies []proxyrelay.Rule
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
	return doorPlan{d, d.forwards.Prepare(forwards), d.proxies.Prepare(proxies)}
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

func (p doorPlan) commit() {
	p.forwardChange.Commit()
	p.proxyChange.Commit()
	p.forwards.Retry() // for a port that a proxy has just given up
}

func (p doorPlan) rollback() {
	p.forwardChange.Rollback()
	p.proxyChange.Rollback()
}

func (d doors) stopAccepting() {
	d.forwards.StopAccepting()
	d.proxies.StopAccepting()
}

func (d doors) rules() map[string]relay.RuleStatus {
	rules := d.forwards.Rules()
	maps.Copy(rules, d.proxies.Rules())
	return rules
}

func (d doors) anyBound() bool {
	for _, status := range d.rules() {
		if len(status.Addrs) > 0 || status.State == relay.Accepting {
			return true
		}
	}
	return false
}

// boundTo returns a rule's listen, with the port that the system chose for port 0.
func boundTo(rule config.Rule, status relay.RuleStatus) string {
	if rule.Type == config.Exit {
		return ""
	}
	listen := rule.Listen
	if listen.First == 0 && len(status.Addrs) > 0 {
		listen.First, listen.Last = status.Addrs[0].Port(), status.Addrs[0].Port()
	}
	return listen.String()
}

func describeRule(rule config.Rule, status relay.RuleStatus) string {
	where := boundTo(rule, status)
	if rule.On != "" {
		where += " inside " + rule.On
	}
	switch rule.Type {
	case config.Proxy:
		return fmt.Sprintf("SOCKS5 and HTTP proxy on %s, via %s", where, rule.Via)
	case config.Exit:
		return fmt.Sprintf("the exit for the peers of %s, via %s", rule.On, rule.Via)
	case config.DNS:
		return fmt.Sprintf("DNS on %s, via %s", where, rule.Via)
	case config.Publish:
		return fmt.Sprintf("%s from %s to %s at agent %s", rule.Proto, where, rule.To, rule.Agent)
	}
	return fmt.Sprintf("%s from %s to %s, via %s", rule.Proto, where, rule.To, rule.Via)
}
