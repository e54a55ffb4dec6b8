package policy

import (
	"strings"
	"testing"
)

func patterns(t testing.TB, texts ...string) []Pattern {
	t.Helper()
	list := make([]Pattern, len(texts))
	for i, text := range texts {
		if err := list[i].UnmarshalText([]byte(text)); err != nil {
			t.Fatal(err)
		}
	}
	return list
}

func TestPatterns(t *testing.T) {
	for _, c := range []struct{ input, normal, holds, misses string }{
		{"*", "*", "a.org:1 192.0.2.1:65535", ""},
		{"*:22", "*:22", "a.org:22 [::1]:22", "a.org:23"},
		{" A.Org.:* ", "a.org", "a.org:1", "x.a.org:1 192.0.2.1:1"},
		{"*.a.org:80-81", "*.a.org:80-81", "x.a.org:80 y.x.a.org:81", "a.org:80 xa.org:80 x.a.org:79 x.a.org:82"},
		{"*.bücher.example", "*.xn--bcher-kva.example", "www.BÜCHER.example:1", "bücher.example:1"},
		{"10.0.0.0/8:22", "10.0.0.0/8:22", "10.255.0.1:22 [::ffff:10.0.0.1]:22", "11.0.0.1:22 a.org:22"},
		{"::ffff:10.0.0.0/104", "10.0.0.0/8", "10.0.0.1:1", "11.0.0.1:1"},
		{"0.0.0.0/0", "0.0.0.0/0", "192.0.2.1:1", "[2001:db8::1]:1 a.org:1"},
		{"2001:db8::1", "2001:db8::1", "[2001:db8::1]:9", "[2001:db8::]:1"},
		{"[2001:db8::1]:443", "[2001:db8::1]:443", "[2001:db8::1]:443", "[2001:db8::1]:1"},
		{"2001:db8::/32:443", "[2001:db8::/32]:443", "[2001:db8::5]:443", "[2001:db9::5]:443"},
		{"[2001:db8::]/32", "2001:db8::/32", "[2001:db8::5]:1", "192.0.2.1:1"},
	} {
		p := patterns(t, c.input)[0]
		if p.String() != c.normal {
			t.Errorf("%q prints as %q, want %q", c.input, p, c.normal)
		}
		for want, list := range map[bool]string{true: c.holds, false: c.misses} {
			for _, d := range strings.Fields(list) {
				if p.Matches(dst(t, d)) != want {
					t.Errorf("%q matches %s: want %v", c.input, d, want)
				}
			}
		}
	}
}

func TestPatternErrorsSayWhatWouldBeRight(t *testing.T) {
	for input, want := range map[string]string{
		"":               `"*" matches every host`,
		":22":            `"*" matches every host`,
		".a.org":         `"*.a.org"`,
		"https://a.org":  "not a URL",
		"a.org/path":     "no path",
		"a*.org":         "stands alone or first",
		"10.0.*.*":       "write a CIDR",
		"10.0.0.5/8":     "write 10.0.0.0/8 for the network or 10.0.0.5",
		"a.org:90-80":    "write 80-90",
		"a.org:80,443":   "a pattern for each",
		"a.org:0":        "1 to 65535",
		"*.192.0.2.1":    "no subdomains",
		"010.0.0.1":      "four decimal numbers",
		"fe80::1%eth0":   "zone",
		"2001:db8::zzzz": "not an IPv6 address",
	} {
		if p, err := ParsePattern(input); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, %v; want an error with %q", input, p, err, want)
		}
	}
}

func FuzzParsePattern(f *testing.F) {
	for _, seed := range []string{"*", "*.A.org.:80-90", "10.0.0.0/8:22", "[2001:db8::/32]:443", "::ffff:0:0/96", "[::1]", "ü.example"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		p, err := ParsePattern(s)
		if err != nil {
			return
		}
		if again := patterns(t, p.String())[0]; again != p {
			t.Fatalf("%q: %#v came back as %#v", s, p, again)
		}
		d := Destination{Name: p.name, Addr: p.prefix.Addr(), Port: p.ports.last}
		if p.subdomains {
			d.Name = "x." + d.Name
		}
		router := NewRouter([]Route{{To: []Pattern{p}, Via: "hit"}})
		if !p.Matches(d) || router.Decide(Query{Dst: d}).Via != "hit" {
			t.Fatalf("%q does not hold %v", s, d)
		}
	})
}
