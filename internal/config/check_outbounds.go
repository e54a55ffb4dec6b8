package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/wgft/wgft/relay"
)

// maxOutboundDepth bounds the outbounds that one flow passes through.
const maxOutboundDepth = 8

func (s *State) checkOutbounds() error {
	for _, name := range sortedNames(s.Outbounds) {
		outbound, decl := s.Outbounds[name], s.declared("outbound", name)
		if _, taken := s.Tunnels[name]; taken || name == Direct || name == Block {
			return decl.errorf("", "a tunnel or a built-in outbound has this name; choose another")
		}
		if err := checkOutboundKeys(decl, outbound); err != nil {
			return err
		}
		if outbound.IsProxy() {
			if err := fillInProxy(decl, &outbound); err != nil {
				return err
			}
		}
		key, uses := outbound.uses()
		for i, used := range uses {
			switch {
			case used == Block || used == "":
				return decl.errorf(key, "want a tunnel, an outbound or direct; got %q", used)
			case slices.Contains(uses[:i], used):
				return decl.errorf(key, "%s is listed twice; remove one", used)
			}
			if err := s.checkWay(decl, key, used); err != nil {
				return err
			}
		}
		s.Outbounds[name] = outbound
	}
	depths := map[string]int{}
	for _, name := range sortedNames(s.Outbounds) {
		if err := s.checkChain([]string{name}, depths); err != nil {
			return err
		}
		if len(s.carriers(name)) > 1+maxMembers {
			return s.declared("outbound", name).errorf("failover", "more than the limit of %d, with the members of the failovers in it", maxMembers)
		}
	}
	return s.checkFailoversStayOffTheHost()
}

// IsProxy reports whether the outbound is an upstream proxy.
func (o Outbound) IsProxy() bool { return o.Proxy.Kind != "" }

// uses returns the outbounds that o is made of, and the key that names them.
func (o Outbound) uses() (key string, names []string) {
	if o.IsProxy() {
		return "via", []string{o.Via}
	}
	return "failover", o.Failover
}

// Uses returns the names of a failover's members, or of a proxy's via.
func (o Outbound) Uses() []string {
	_, names := o.uses()
	return names
}

func checkOutboundKeys(decl declaration, o Outbound) error {
	kinds := slices.DeleteFunc([]bool{len(o.Source) > 0, len(o.Failover) > 0, o.IsProxy()}, func(set bool) bool { return !set })
	switch {
	case len(kinds) != 1:
		return decl.errorf("", `want exactly one of failover = ["a", "b"], proxy = "socks5://HOST:PORT" and source = ["203.0.113.7"]`)
	case o.AllowDirect && len(o.Failover) == 0:
		return decl.errorf("allow_direct", "only a failover has this key; remove it")
	case o.Via != "" && !o.IsProxy():
		return decl.errorf("via", "only a proxy has this key; remove it")
	case (o.Username != "" || o.Password != "") && !o.IsProxy():
		return decl.errorf("", "only a proxy has a login; remove it")
	}
	return nil
}

func fillInProxy(decl declaration, o *Outbound) error {
	if o.Proxy.username != "" && o.Username != "" || o.Proxy.password != "" && o.Password != "" {
		return decl.errorf("proxy", "the login is both in the URL and in its own keys; keep one")
	}
	o.Via, o.Username, o.Password = cmp.Or(o.Via, Direct), cmp.Or(o.Username, o.Proxy.username), cmp.Or(o.Password, o.Proxy.password)
	o.Proxy.username, o.Proxy.password = "", ""
	switch {
	case o.Password != "" && o.Username == "":
		return decl.errorf("username", "missing; a password needs one")
	case o.Proxy.Kind == relay.SOCKS5 && max(len(o.Username), len(o.Password)) > maxPassword:
		return decl.errorf("", "want a username and a password of at most %d bytes each", maxPassword)
	case o.Proxy.Kind == relay.HTTP && strings.Contains(string(o.Username), ":"):
		return decl.errorf("username", "an HTTP login cannot have a colon in its name")
	}
	return nil
}

// checkChain follows the last outbound of chain to its ends, and notes its depth.
func (s *State) checkChain(chain []string, depths map[string]int) error {
	name := chain[len(chain)-1]
	outbound, declared := s.Outbounds[name]
	if !declared {
		return nil
	}
	key, uses := outbound.uses()
	decl := s.declared("outbound", name)
	if depths[name] == 0 && len(chain) <= maxOutboundDepth {
		depth := 1
		for _, used := range uses {
			longer := append(slices.Clip(chain), used)
			if again := slices.Index(chain, used); again >= 0 {
				return decl.errorf(key, "the outbounds form a cycle, %s; reach one of them another way", strings.Join(longer[again:], " > "))
			}
			if err := s.checkChain(longer, depths); err != nil {
				return err
			}
			depth = max(depth, depths[used]+1)
		}
		depths[name] = depth
	}
	if len(chain) > maxOutboundDepth || depths[name] > maxOutboundDepth {
		return decl.errorf(key, "the outbounds form a cycle, or nest deeper than the limit of %d", maxOutboundDepth)
	}
	return nil
}

func (s *State) checkFailoversStayOffTheHost() error {
	for _, name := range sortedNames(s.Outbounds) {
		outbound := s.Outbounds[name]
		for _, member := range outbound.Failover {
			// A failover that it holds has passed this check, or will meet it.
			if held := s.Outbounds[member]; !outbound.AllowDirect && (member == Direct || len(held.Source) > 0 || held.AllowDirect) {
				return s.declared("outbound", name).errorf("failover",
					"by %s, flows would leave on the host's own network when the others fail; remove it, or set allow_direct = true", member)
			}
		}
	}
	return nil
}

// carriers returns via and, for a failover, its members and theirs.
func (s *State) carriers(via string) []string {
	names, seen := []string{via}, map[string]bool{}
	for i := 0; i < len(names); i++ {
		for _, member := range s.Outbounds[names[i]].Failover {
			if !seen[member] {
				names, seen[member] = append(names, member), true
			}
		}
	}
	return names
}
