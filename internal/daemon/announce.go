package daemon

import (
	"fmt"
	"maps"
	"slices"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/relay"
)

// announce logs what is new after a commit, and returns all that the operator should know.
func (d *Daemon) announce(old, next *config.State, before map[string]relay.RuleStatus) admin.Applied {
	applied := admin.Applied{Pending: map[string]string{}, Warnings: slices.Clone(next.Warnings)}
	for _, warning := range without(next.Warnings, old.Warnings) {
		d.log.Warn(warning)
	}
	if next.Limits.TCPFlows != d.limits.TCPTotal || next.Limits.UDPFlows != d.limits.UDPTotal {
		warning := fmt.Sprintf("tcp_flows and udp_flows stay at %d and %d until wgft is restarted", d.limits.TCPTotal, d.limits.UDPTotal)
		applied.Warnings = append(applied.Warnings, warning)
		d.log.Warn(warning)
	}
	if next.Store != d.disk.url && next.Store != old.Store {
		warning := fmt.Sprintf("the store stays %s, with the same login, until wgft is restarted", d.disk.store)
		applied.Warnings = append(applied.Warnings, warning)
		d.log.Warn(warning)
	}
	after := d.doors.rules()
	for _, name := range slices.Sorted(maps.Keys(after)) {
		status, rule := after[name], next.Rules[name]
		if status.Err != nil {
			applied.Pending[name] = status.Err.Error()
			d.log.Warn(fmt.Sprintf("rule %s cannot listen: %v", name, status.Err))
		} else if was, existed := before[name]; !existed || !slices.Equal(status.Addrs, was.Addrs) {
			d.log.Info(fmt.Sprintf("rule %s: %s", name, describeRule(rule, status)))
		}
	}
	return applied
}

func without(all, known []string) []string {
	seen := make(map[string]bool, len(known))
	for _, s := range known {
		seen[s] = true
	}
	return slices.DeleteFunc(slices.Clone(all), func(s string) bool { return seen[s] })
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
