package policy

import (
	"net/netip"
	"strings"
	"testing"
)

// oneHost owns 203.0.113.7 and publishes TCP port 2456.
type oneHost struct{}

func (oneHost) Owns(a netip.Addr) bool {
	return a == netip.MustParseAddr("203.0.113.7") || a.IsLoopback()
}
func (oneHost) Publishes(p Proto, a netip.AddrPort) bool { return p == TCP && a.Port() == 2456 }

func guard(routes []Route, addr string, port uint16) *Denial {
	d := NewRouter(routes).Decide(Query{User: "al", Via: "direct", Proto: TCP, Dst: Destination{Name: "a.org", Port: port}})
	return d.CheckProtected(netip.MustParseAddr(addr), oneHost{})
}

func TestProtectedRanges(t *testing.T) {
	for want, addrs := range map[Reason]string{
		Protected: `0.0.0.0 0.1.2.3 :: 127.9.9.9 ::1 169.254.0.9 fe80::1%eth0 10.0.0.1 172.31.255.255 192.168.0.1 fd00::1 fec0::1
			100.64.0.0 100.127.255.255 224.0.0.1 ff02::1 255.255.255.255 203.0.113.7
			::ffff:127.0.0.1 ::127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2002:cb00:7107::1
			2001:0:c000:201::80ff:fffe 2001:0:a00:1::3fff:fdfe 2001:db8::5efe:10.0.0.1 2001:db8::200:5efe:203.0.113.7`,
		"": `192.0.2.1 198.51.100.1 203.0.113.8 2001:db8::1 172.32.0.0 100.128.0.0 100.63.255.255
			::ffff:192.0.2.1 64:ff9b::192.0.2.1 2002:c000:201:: 2001:0:c000:201::3fff:fdfe`,
	} {
		for _, addr := range strings.Fields(addrs) {
			if got := reasonOf(guard(nil, addr, 80)); got != want {
				t.Errorf("%s: got %q, want %q", addr, got, want)
			}
		}
	}
	wantReason(t, guard(nil, "203.0.113.7", 2456), "")
	wantReason(t, guard(nil, "127.0.0.1", 2456), Protected)
	wantReason(t, guard(nil, "10.0.0.1", 2456), Protected)

	d := guard(nil, "10.0.0.1", 80)
	wantSentence(t, d, `a.org:80 (10.0.0.1) is protected (private); to allow it, add a route with to = ["10.0.0.1"] and via = "direct"`)
	if strings.Contains(d.Public(), "10.0.0.1") {
		t.Errorf("the client learns an internal address: %s", d.Public())
	}
}

func TestOnlyARouteThatNamesItOpensAProtectedAddress(t *testing.T) {
	direct := func(to ...string) Route { return Route{To: patterns(t, to...), Via: "direct"} }
	ten := patterns(t, "10.0.0.0/8")
	for name, c := range map[string]struct {
		routes []Route
		addr   string
		open   bool
	}{
		"the range":             {[]Route{direct("10.0.0.0/8")}, "10.0.0.1", true},
		"beside a wide CIDR":    {[]Route{direct("0.0.0.0/0", "10.0.0.0/24:80")}, "10.0.0.1", true},
		"below the name":        {[]Route{direct("a.org"), direct("10.0.0.1"), {Via: Block}}, "10.0.0.1", true},
		"the host's own":        {[]Route{direct("203.0.113.7")}, "203.0.113.7", true},
		"the host's network":    {[]Route{direct("203.0.113.0/24")}, "203.0.113.7", false},
		"everything":            {[]Route{direct("*", "0.0.0.0/0", "10.0.0.0/7")}, "10.0.0.1", false},
		"the name alone":        {[]Route{direct("a.org")}, "10.0.0.1", false},
		"another port":          {[]Route{direct("10.0.0.0/8:22")}, "10.0.0.1", false},
		"a wrapping":            {[]Route{direct("10.0.0.0/8")}, "64:ff9b::10.0.0.1", false},
		"another user":          {[]Route{{Users: []string{"bo"}, To: ten, Via: "direct"}}, "10.0.0.1", false},
		"another outbound":      {[]Route{{To: ten, Via: "vpn"}}, "10.0.0.1", false},
		"report only":           {[]Route{{To: ten, Via: "direct", Report: true}}, "10.0.0.1", false},
		"below a block for all": {[]Route{direct("a.org"), {Via: Block}, direct("10.0.0.0/8")}, "10.0.0.1", false},
	} {
		if d := guard(c.routes, c.addr, 80); (d == nil) != c.open {
			t.Errorf("%s: got %v, want open = %v", name, d, c.open)
		}
	}
}
