package daemon

import (
	"fmt"
	"maps"
	"net/netip"
	"time"

	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/proxyrelay"
	"github.com/wgft/wgft/relay"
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
			Admission: rule.Admission(), IdleTimeout: time.Duration(rule.IdleTimeout),
		}
		for port := int(rule.Listen.First); port <= int(rule.Listen.Last); port++ {
			engine.Listen = append(engine.Listen, netip.AddrPortFrom(rule.Listen.Addr, uint16(port)))
		}
		if rule.On != "" {
			engine.On, engine.Tunnel = next.tunnels[rule.On].Stack(), rule.On
		}
		switch rule.Type {
		case config.Forward:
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
		if len(status.Addrs) > 0 {
			return true
		}
	}
	return false
}

// boundTo returns a rule's listen, with the port that the system chose for port 0.
func boundTo(rule config.Rule, status relay.RuleStatus) string {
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
	if rule.Type == config.Proxy {
		return fmt.Sprintf("SOCKS5 and HTTP proxy on %s, via %s", where, rule.Via)
	}
	return fmt.Sprintf("%s from %s to %s, via %s", rule.Proto, where, rule.To, rule.Via)
}
