package policy

import (
	"net/netip"
	"strings"
	"testing"
)

func dst(t testing.TB, s string) Destination {
	t.Helper()
	d, err := ParseDestination(s)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestDestinationNormalForm(t *testing.T) {
	for input, want := range map[string]string{
		"Example.ORG.:443":        "example.org:443",
		"_sip._udp.a-b.org:5060":  "_sip._udp.a-b.org:5060",
		"r3---sn.example:1":       "r3---sn.example:1",
		"BÜCHER.example:80":       "xn--bcher-kva.example:80",
		"1password.0x.example:80": "1password.0x.example:80",
		"192.0.2.1.example:80":    "192.0.2.1.example:80",
	} {
		if d := dst(t, input); d.String() != want || d.Addr.IsValid() {
			t.Errorf("%s: got %#v, want the name %s", input, d, want)
		}
	}
	want := AddrDestination(netip.MustParseAddrPort("[::ffff:192.0.2.1]:80"))
	for _, input := range []string{"192.0.2.1:80", "192.0.2.1.:80", "[::FFFF:c000:201]:80", "１９２。０。２。１:80"} {
		if d := dst(t, input); d != want || !d.Addr.Is4() {
			t.Errorf("%s: got %#v, want the address %s", input, d, want)
		}
	}
	if d, err := NewDestination("[2001:DB8::1]", 1); err != nil || d.String() != "[2001:db8::1]:1" {
		t.Errorf("bracketed literal: %v, %v", d, err)
	}
}

func TestDestinationRefused(t *testing.T) {
	for cause, inputs := range map[string][]string{
		"four decimal numbers": {"0x7f.1:80", "2130706433:80", "0177.0.0.1:80", "127.1:80", "0X7F000001:80", "127.0.0.0x1.:80", "1.2.3.4.5:80", "０x7f.１:80"},
		"zone":                 {"[fe80::1%eth0]:80"},
		"only letters":         {"a b:80", "a\x00.org:80", "a\r\nb:80", "a/b:80", "u@a.org:80", "\xff.org:80", "a℀b.org:80"},
		"characters":           {":80", ".:80", "a..b:80", "a.org..:80", strings.Repeat("a", 64) + ".org:80", strings.Repeat("a.", 127) + "a:80"},
		"1 to 65535":           {"a.org:0", "a.org:65536", "a.org:http", "a.org:"},
		"want host:port":       {"a.org", "2001:db8::1:80"},
	} {
		for _, input := range inputs {
			if d, err := ParseDestination(input); err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%q: got %v, %v; want an error with %q", input, d, err, cause)
			}
		}
	}
}

func FuzzParseDestination(f *testing.F) {
	for _, seed := range []string{"A.org.:1", "[::ffff:1.2.3.4]:80", "0x7f.1:80", "ü.example:9", "1.2.3.4:5"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		d, err := ParseDestination(s)
		if err != nil {
			return
		}
		if (d.Name != "") == d.Addr.IsValid() || d.Addr != plainAddr(d.Addr) {
			t.Fatalf("%q: not in normal form: %#v", s, d)
		}
		if _, err := netip.ParseAddr(d.Name); err == nil {
			t.Fatalf("%q: an address passed as a name", s)
		}
		if again := dst(t, d.String()); again != d {
			t.Fatalf("%q: %v came back as %v", s, d, again)
		}
	})
}
