package config

import (
	"cmp"
	"math"
	"slices"

	"github.com/wgft/wgft/policy"
)

// What one source may hold on a published port, unless the rule says.
const (
	publishedTCPPerSource = 128
	publishedUDPPerSource = 256
)

// checkRuleType refuses the keys that mean nothing to a rule's type, and fills in its defaults.
func (s *State) checkRuleType(decl declaration, rule *Rule) (err error) {
	switch rule.Type {
	case Proxy:
		err = checkProxy(decl, rule)
	case Forward:
		err = checkForward(decl, rule)
	case Publish:
		err = cmp.Or(s.checkPublish(decl, rule), checkForward(decl, rule))
	case Exit:
		err = checkExit(decl, rule)
	case DNS:
		err = checkDNS(decl, rule)
	default:
		return decl.errorf("type", `missing; want type = "proxy", "forward", "publish", "exit" or "dns"`)
	}
	switch {
	case err != nil:
		return err
	case rule.Type != Proxy && rule.Auth != nil:
		return decl.errorf("auth", "only a proxy has a login; remove this, and limit the rule's clients with allow_from")
	case rule.Type != Publish && rule.Agent != "":
		return decl.errorf("agent", `only a published port has an agent; remove this, or use type = "publish"`)
	case rule.Type != Publish && rule.ProxyProtocol != 0:
		return decl.errorf("proxy_protocol", `only a published port sends this header; remove this, or use type = "publish"`)
	}
	if rule.Proto != TCP && rule.Type != DNS {
		rule.IdleTimeout = cmp.Or(rule.IdleTimeout, defaultIdleTimeout)
	}
	return nil
}

func checkProxy(decl declaration, rule *Rule) error {
	switch {
	case rule.To.IsValid():
		return decl.errorf("to", `a proxy's clients choose their destinations; remove this, or use type = "forward"`)
	case rule.Proto != "":
		return decl.errorf("proto", "a proxy carries both TCP and UDP; remove this, and block one with a route if need be")
	case rule.Listen.First != rule.Listen.Last:
		return decl.errorf("listen", "a proxy listens on one port, not on a range")
	}
	return nil
}

func checkForward(decl declaration, rule *Rule) error {
	rule.Proto = cmp.Or(rule.Proto, TCP)
	switch {
	case !rule.To.IsValid():
		return decl.errorf("to", `missing; say where the rule leads, as in to = "db.internal:5432"`)
	case rule.To.Port == 0 || len(rule.To.others) > 0:
		return decl.errorf("to", "%s; got %q", wantHostPort, rule.To)
	case int(rule.To.Port)+int(rule.Listen.Last-rule.Listen.First) > math.MaxUint16:
		return decl.errorf("to", "the range in listen would run past port 65535 from here; start lower")
	case rule.IdleTimeout != 0 && rule.Proto == TCP:
		return decl.errorf("idle_timeout", `only UDP flows end when idle; remove this, or set proto = "udp"`)
	}
	return nil
}

func (s *State) checkPublish(decl declaration, rule *Rule) error {
	switch {
	case s.Hub == nil:
		return decl.errorf("type", "%s", s.whyNoHub("publish ports"))
	case rule.Agent == "":
		return decl.errorf("agent", `missing; name the agent that serves the port, as in agent = "home"`)
	case rule.Via != "":
		return decl.errorf("via", "a published port leads to its agent; remove this")
	case rule.User != "":
		return decl.errorf("user", "a published port is billed to its agent's user; remove this")
	case rule.ProxyProtocol != 0 && rule.Proto == UDP:
		return decl.errorf("proxy_protocol", "only TCP carries this header; remove it")
	case rule.Proto == UDP:
		rule.FlowsPerSource = cmp.Or(rule.FlowsPerSource, publishedUDPPerSource)
	default:
		rule.FlowsPerSource = cmp.Or(rule.FlowsPerSource, publishedTCPPerSource)
	}
	return nil
}

func checkExit(decl declaration, rule *Rule) error {
	rule.Via = cmp.Or(rule.Via, Direct)
	switch {
	case rule.On == "":
		return decl.errorf("on", `missing; name the tunnel whose peers leave here, as in on = "hub"`)
	case rule.Listen.set:
		return decl.errorf("listen", "an exit takes flows to every address and port; remove this")
	case rule.To.IsValid():
		return decl.errorf("to", "an exit's peers choose their destinations; remove this, and limit them with routes")
	case rule.Proto != "":
		return decl.errorf("proto", "an exit carries both TCP and UDP; remove this, and block one with a route if need be")
	case rule.User != "":
		return decl.errorf("user", "an exit bills each peer's own user; remove this")
	}
	return nil
}

func checkDNS(decl declaration, rule *Rule) error {
	if rule.On != "" {
		rule.Via = cmp.Or(rule.Via, Direct)
		if !rule.Listen.set {
			rule.Listen = Listen{First: dnsPort, Last: dnsPort, set: true}
		}
	}
	switch {
	case slices.ContainsFunc(rule.To.all(), func(dst policy.Destination) bool { return dst.Name != "" }):
		return decl.errorf("to", `want the IP addresses of resolvers, as in to = ["192.0.2.53", "192.0.2.54:5353"]`)
	case rule.Proto != "":
		return decl.errorf("proto", "DNS is served over both UDP and TCP; remove this")
	case rule.Listen.First != rule.Listen.Last:
		return decl.errorf("listen", "DNS listens on one port, not on a range")
	case rule.IdleTimeout != 0:
		return decl.errorf("idle_timeout", "a DNS query has its own short timeout; remove this")
	}
	return nil
}
