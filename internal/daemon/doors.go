package daemon

import (
	"maps"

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

func (d doors) prepare(forwards []relay.Rule, proxies []proxyrelay.Rule) doorPlan {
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
		if len(status.Addrs) > 0 || status.State == relay.Accepting {
			return true
		}
	}
	return false
}
