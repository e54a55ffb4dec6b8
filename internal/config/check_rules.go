package config

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

const (
	defaultIdleTimeout = Duration(120 * time.Second)
	maxPorts           = 1 << 16 // of all rules together
)

func (s *State) checkRules() error {
	anyPassword := s.Panel.IsSet()
	for _, user := range s.Users {
		anyPassword = anyPassword || user.Password != ""
	}
	ports := portBook{holders: map[socketName]string{}, exits: map[string]string{}}
	for _, name := range sortedNames(s.Rules) {
		rule, decl := s.Rules[name], s.declared("rule", name)
		if err := cmp.Or(
			s.checkRuleType(decl, &rule),
			refer(decl, "on", "tunnel", rule.On, s.Tunnels),
			s.checkListen(decl, &rule),
			s.checkControlPort(decl, rule),
			s.checkRuleVia(decl, rule),
			refer(decl, "user", "user", rule.User, s.Users),
			ports.take(decl, name, rule),
		); err != nil {
			return err
		}
		if rule.Type == Proxy {
			s.settleAuth(decl, &rule, anyPassword)
		}
		s.Rules[name] = rule
	}
	s.warnOfMissingDNS()
	s.addPushedRules(&ports)
	return s.finishHub()
}

func (s *State) checkRuleVia(decl declaration, rule Rule) error {
	if rule.Type == Publish || decl.doc == builtIn { // which has its via from the exit, where a fault belongs
		return nil
	}
	return s.checkVia(decl, rule.Via)
}

func (s *State) checkListen(decl declaration, rule *Rule) error {
	listen := &rule.Listen
	if !listen.set && rule.Type != Exit {
		return decl.errorf("listen", `missing; say where to listen, as in listen = "127.0.0.1:1080"`)
	}
	if rule.AllowFrom != nil && len(rule.AllowFrom) == 0 {
		return decl.errorf("allow_from", "the list is empty; name some sources, or leave the key out to admit all")
	}
	if listen.portOnly && rule.On == "" && rule.Type != Publish {
		listen.Addr = loopback
	}
	listen.portOnly = false
	own := s.Tunnels[rule.On].WireGuard.Addresses
	isOwn := slices.ContainsFunc(own, func(p netip.Prefix) bool { return p.Addr() == listen.Addr })
	if len(own) > 0 && listen.Addr.IsValid() && !listen.Addr.IsUnspecified() && !isOwn {
		return decl.errorf("listen", "%s is not an address of tunnel %s; use %s, or :%d for all of them", listen.Addr, rule.On, own[0].Addr(), listen.First)
	}
	return nil
}

func (s *State) settleAuth(decl declaration, rule *Rule, anyPassword bool) {
	exposed := !rule.Listen.Addr.IsLoopback()
	if rule.Auth == nil {
		rule.Auth = &exposed
	}
	switch {
	case *rule.Auth && !anyPassword:
		s.warnf(decl, "", `this proxy asks for a login and no user has a password yet; add one ("wgft user add NAME --password -"), or open it with auth = false or --no-auth`)
	case !*rule.Auth && exposed:
		s.warnf(decl, "", "this is an open proxy: anyone admitted on %s can use it without a login", rule.Listen)
	}
}

func (s *State) warnOfMissingDNS() {
	warned := map[string]bool{}
	for _, name := range sortedNames(s.Rules) {
		rule := s.Rules[name]
		for _, via := range s.carriers(rule.Via) {
			t, isTunnel := s.Tunnels[via]
			if isTunnel && rule.Type != Exit && len(t.WireGuard.DNS) == 0 && !t.WireGuard.HostDNS && !rule.To.Addr.IsValid() && !warned[via] {
				warned[via] = true
				s.warnf(s.declared("tunnel", via), "", "no DNS server, so names will not resolve; add a DNS line or pass --dns ADDR (--dns host uses the host's resolver)")
			}
		}
	}
}

// A portBook finds two rules that want one socket.
type portBook struct {
	holders map[socketName]string
	exits   map[string]string // by tunnel
	ports   int
}

type socketName struct {
	on    string
	proto Proto
	port  uint16
	scope scope
	addr  netip.Addr
}

// scope tells a socket from the notes that make clashes with a wildcard quick to find.
type scope uint8

const (
	exactly  scope = iota // addr, which may be a wildcard
	inFamily              // some address in the family of the wildcard addr
)

func (b *portBook) take(decl declaration, name string, rule Rule) error {
	switch rule.Type {
	case Exit:
		if other := b.exits[rule.On]; other != "" {
			return decl.errorf("on", "rule %q is the exit of this tunnel already; keep one, and choose ways out with routes", other)
		}
		b.exits[rule.On] = name
		return nil
	case DNS:
		return cmp.Or(b.takePorts(decl, name, rule, TCP), b.takePorts(decl, name, rule, UDP))
	}
	return b.takePorts(decl, name, rule, cmp.Or(rule.Proto, TCP))
}

func (b *portBook) takePorts(decl declaration, name string, rule Rule, proto Proto) error {
	listen := rule.Listen
	if listen.First == 0 {
		return nil
	}
	if b.ports += int(listen.Last-listen.First) + 1; b.ports > maxPorts {
		return decl.errorf("listen", "the rules listen on more than the limit of %d ports", maxPorts)
	}
	addrs := []netip.Addr{listen.Addr}
	if !listen.Addr.IsValid() {
		addrs = []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
	}
	for port := int(listen.First); port <= int(listen.Last); port++ {
		for _, addr := range addrs {
			socket := socketName{rule.On, proto, uint16(port), exactly, addr}
			wildcard := socket
			wildcard.addr = netip.PrefixFrom(addr, 0).Masked().Addr()
			family := wildcard
			family.scope = inFamily
			other := cmp.Or(b.holders[socket], b.holders[wildcard])
			if addr.IsUnspecified() {
				other = b.holders[family]
			}
			if other != "" {
				return decl.errorf("listen", "rule %q listens on %s port %d too; give each its own port", other, socket.proto, port)
			}
			b.holders[socket], b.holders[family] = name, name
		}
	}
	return nil
}

func (s *State) checkRoutes() error {
	for i, route := range s.Routes {
		decl := s.routeOrigin[i]
		if err := cmp.Or(
			referAll(decl, "user", route.Users, s.Users),
			referAll(decl, "group", route.Groups, s.Groups),
			referAll(decl, "rule", withoutGuests(route.Rules), s.Rules),
			s.checkVia(decl, route.Via),
		); err != nil {
			return err
		}
		if route.To != nil && len(route.To) == 0 {
			return decl.errorf("to", emptyMatch)
		}
	}
	return nil
}

// An empty list could mean nothing or everything, and a guess could open or close the gateway.
const emptyMatch = "the list is empty; name something, or leave the key out to match everything"

func referAll[T any](decl declaration, table string, names []string, among map[string]T) error {
	if names != nil && len(names) == 0 || slices.Contains(names, "") {
		return decl.errorf(table+"s", emptyMatch)
	}
	for _, name := range names {
		if err := refer(decl, table+"s", table, name, among); err != nil {
			return err
		}
	}
	return nil
}
