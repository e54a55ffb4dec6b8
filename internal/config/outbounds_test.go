package config

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
)

func loadOutbounds(t *testing.T, lines string) (*State, error) {
	t.Helper()
	if err := os.WriteFile("o.toml", []byte("[tunnel.vpn]\nconfig = \"wg0.conf\"\n[outbound]\n"+lines), 0o600); err != nil {
		t.Fatal(err)
	}
	return load(Arguments{File: "o.toml"})
}

func TestWrongOutbounds(t *testing.T) {
	inScratch(t, map[string]string{})
	var deep string
	for i := range 10 {
		deep += fmt.Sprintf("o%d = { failover = [\"o%d\"] }\n", i, i+1)
	}
	for lines, want := range map[string]string{
		`a = {}`: ":4: outbound.a: want exactly one of",
		`a = { failover = ["vpn"], proxy = "http://p:1" }`:                          "want exactly one of",
		`a = { failover = ["vpn", "vnp"] }`:                                         `:4: outbound.a.failover: there is no tunnel or outbound "vnp"`,
		`a = { failover = ["vpn", "vpn"] }`:                                         "vpn is listed twice",
		`a = { failover = ["vpn", "block"] }`:                                       `want a tunnel, an outbound or direct; got "block"`,
		`a = { failover = ["vpn", "direct"] }`:                                      "set allow_direct = true",
		`a = { failover = ["vpn"], via = "vpn" }`:                                   "outbound.a.via: only a proxy",
		`a = { failover = ["a"] }`:                                                  "cycle, a > a",
		"a = { failover = [\"vpn\", \"b\"] }\nb = { source = [\"203.0.113.7\"] }":   "by b, flows would leave on the host's own network",
		"a = { failover = [\"b\"] }\nb = { proxy = \"http://p:1\", via = \"a\" }":   ":5: outbound.b.via: the outbounds form a cycle, a > b > a",
		deep + `o10 = { failover = ["vpn"] }`:                                       "nest deeper than the limit of 8",
		`a = { proxy = "socks4://ada:hunter2@p:1" }`:                                "outbound.a.proxy: want socks5://HOST:PORT",
		`a = { proxy = "socks5://ada:hunter2@p" }`:                                  "want socks5://HOST:PORT",
		`a = { proxy = "socks5://ada:1/hunter2@p:1" }`:                              "percent-encoded",
		`a = { proxy = "socks5://ada:hunter2%@p:1" }`:                               "percent-encoded",
		`a = { proxy = "socks5://ada:hunter2@p:1", password = "hunter2" }`:          "keep one",
		`a = { proxy = "http://p:1", password = "hunter2" }`:                        "outbound.a.username: missing",
		`a = { proxy = "http://p:1", username = "a", password_env = "WGFT_UNSET" }`: "that variable is empty",
	} {
		if _, err := loadOutbounds(t, lines); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s\ngives %v\nwant  %s", lines, err, want)
		}
	}
}

func TestAProxysLoginIsKeptAndNeverShown(t *testing.T) {
	inScratch(t, map[string]string{"secret": "hunter2@/\r\n"})
	s, err := loadOutbounds(t, `
a = { proxy = "SOCKS5H://zelda:hunter2%40%2F@[2001:db8::1]:1080/" }
b = { proxy = "http://Proxy.Example:80", via = "vpn", username = "zelda", password_file = "secret" }
c = { failover = ["a", "b", "direct"], allow_direct = true }`)
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"a": "socks5://[2001:db8::1]:1080 direct zelda hunter2@/", "b": "http://proxy.example:80 vpn zelda hunter2@/"} {
		if o := s.Outbounds[name]; fmt.Sprintf("%s %s %s %s", o.Proxy, o.Via, string(o.Username), string(o.Password)) != want {
			t.Errorf("%s is %+v, want %s", name, o, want)
		}
	}
	settings, _ := json.Marshal(s.Settings())
	if shown := fmt.Sprintf("%s %+v %#v", settings, s.Outbounds, s.Outbounds); strings.Contains(shown, "hunter2") || strings.Contains(shown, "zelda") {
		t.Errorf("the login is shown: %s", shown)
	}
}

func TestSeveralFilesMakeAFailover(t *testing.T) {
	inScratch(t, map[string]string{"a.conf": sample(t, "wg0.conf")})
	s := mustLoad(t, Arguments{File: "wg0.conf", Fallbacks: []string{"a.conf"}, Local: []string{"1:h:1"}, Remote: []string{"2:h:2"}})
	var rules []string
	for _, name := range sortedNames(s.Rules) {
		rules = append(rules, s.Rules[name].On+">"+s.Rules[name].Via)
	}
	if got := fmt.Sprint(s.Outbounds[FileFailover].Failover, rules); got != "[wg0 a] [>failover wg0>direct a>direct >failover]" {
		t.Errorf("got %s", got)
	}
}
