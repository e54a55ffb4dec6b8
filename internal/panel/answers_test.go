package panel

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

var userAnswers = map[string]string{ // to the users, or to a part of the error
	`{"users":[]}`: "[]",
	`{"users":{}}`: "[]",
	`{"users":[{"id":2,"uuid":"b","speed_limit":null,"device_limit":null},{"id":1,"uuid":"a","speed_limit":8,"device_limit":3}]}`: "[{1 a 1000000 3} {2 b 0 0}]",
	`{"users":[{"id":"1","uuid":"a","speed_limit":"8","device_limit":"3"}]}`:                                                      "[{1 a 1000000 3}]",
	`{"users":{"0":{"id":1,"uuid":"a"},"5":{"id":4294967297,"uuid":"b","email":"x"}}}`:                                            "[{1 a 0 0} {4294967297 b 0 0}]",
	`{"users":[{"id":1,"uuid":"a","speed_limit":-1,"device_limit":-1}]}`:                                                          "[{1 a 0 0}]",
	`{"users":[{"id":1,"uuid":"a","speed_limit":0.5,"device_limit":""}]}`:                                                         "[{1 a 62500 0}]",
	`{"users":[{"id":1,"uuid":"a","speed_limit":1e300,"device_limit":2147483647}]}`:                                               "[{1 a 125000000000 1000000}]",

	`{}`:                                "users: want a list",
	`{"users":""}`:                      "users: want a list",
	`{"users":{"error":"x"}}`:           "item 1: want an object",
	`{"users":[null]}`:                  "item 1: want an id",
	`{"users":[{"id":1}]}`:              "and a uuid",
	`{"users":[{"id":1,"uuid":5}]}`:     "uuid has the wrong type",
	`{"users":[{"id":1.5,"uuid":"a"}]}`: "want an id",
	`{"users":[{"id":1,"uuid":"a"},{"id":1,"uuid":"b"}]}`:  "item 2: want an id of its own",
	`{"users":[{"id":1,"uuid":"a","speed_limit":"NaN"}]}`:  "where a number should",
	`{"users":[{"id":1,"uuid":"a","speed_limit":"fast"}]}`: "where a number should",
	`{"users":[]}{"users":[]}`:                             "after top-level value",
}

var configAnswers = map[string]string{
	`{"listen_ip":"0.0.0.0","server_port":1080,"network":null,"tls":0,"tls_settings":[],"base_config":{"push_interval":30,"pull_interval":20}}`: "{0.0.0.0 1080 false 20 30 [] []}",
	`{"listen_ip":"::","server_port":"443","tls":2,"routes":[],"custom_routes":[{}],"custom_outbounds":[]}`:                                     "{:: 443 true 0 0 [] [custom_routes]}",
	`{"server_port":1,"routes":[{"id":1,"action":"block","match":{"0":"a.test","2":"10.0.0.0\/8"},"action_value":null}]}`:                       "[{1 block [a.test 10.0.0.0/8]}]",
	`{"server_port":1,"routes":[{"id":1,"action":"dns","match":[]},{"id":2,"action":"block","match":null}]}`:                                    "[{1 dns []} {2 block []}]",
	`{"server_port":1,"routes":[{"id":1,"action":"block","match":[25,["x"]]}]}`:                                                                 `[{1 block [25 ["x"]]}]`,

	`{"base_config":{"push_interval":60,"pull_interval":60}}`: "want a server_port",
	`{"server_port":65536}`:                                   "want a server_port",
	`{"server_port":1,"listen_ip":"any"}`:                     "listen_ip is not an address",
	`{"server_port":1,"routes":"x"}`:                          "routes: want a list",
	`{"server_port":1,"routes":[{"id":1},{"id":1}]}`:          "item 2: want an id of its own",
	`{"server_port":1,"routes":[{"id":1,"match":true}]}`:      "match: want a list",
}

func checkAnswers[T any](t *testing.T, answers map[string]string, parse func([]byte) (T, error)) {
	for answer, want := range answers {
		parsed, err := parse([]byte(answer))
		got := fmt.Sprint(parsed)
		if err != nil {
			got = err.Error()
		}
		if wantsValue := strings.ContainsAny(want[:1], "[{"); !strings.Contains(got, want) || wantsValue != (err == nil) || want == "[]" && got != want {
			t.Errorf("%s: got %s, want %s", answer, got, want)
		}
	}
}

func TestUserAnswers(t *testing.T)   { checkAnswers(t, userAnswers, parseUsers) }
func TestConfigAnswers(t *testing.T) { checkAnswers(t, configAnswers, parseConfig) }

func TestAListPastItsLimitIsRefused(t *testing.T) {
	visit := func(int) error { return nil }
	if at, past := eachItem([]byte("[1,2]"), 2, visit), eachItem([]byte("[1,2,3]"), 2, visit); at != nil || past == nil {
		t.Errorf("at the limit %v, and past it %v", at, past)
	}
}

func TestMatches(t *testing.T) {
	for entry, want := range map[string]string{
		" Example.org\r":      "[example.org *.example.org]",
		"example.org:443":     "[example.org:443 *.example.org:443]",
		"*.example.org":       "[*.example.org]",
		".example.org":        "[*.example.org]",
		"domain:test":         "[test *.test]",
		"full:a.example.org":  "[a.example.org]",
		"bücher.test":         "[xn--bcher-kva.test *.xn--bcher-kva.test]",
		"192.0.2.7":           "[192.0.2.7]",
		"192.0.2.7/24":        "[192.0.2.0/24]",
		"2001:db8::/32":       "[2001:db8::/32]",
		"*:25":                "[*:25]",
		"*":                   "[*]",
		"torrent":             "unmet",
		"port:25":             "unmet",
		"protocol:bittorrent": "unmet",
		"geosite:ads":         "unmet",
		"keyword:a.b":         "unmet",
		`regexp:^a\.test$`:    "unmet",
		`(.*\.)?example\.org`: "unmet",
		".*":                  "unmet",
		"https://a.test/":     "unmet",
		"domain:":             "unmet",
		" ":                   "[]",
	} {
		patterns, unmet := Route{Match: []string{entry}}.Patterns()
		got := fmt.Sprint(patterns)
		if len(unmet) == 1 && len(patterns) == 0 {
			got = "unmet"
		}
		if got != want {
			t.Errorf("%q: got %s, want %s", entry, got, want)
		}
	}
}

// What is accepted must come back from the state directory as it went in.
func fuzzAnswers[T any](f *testing.F, seeds map[string]string, parse func([]byte) (T, error), use func(T)) {
	for seed := range seeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, answer []byte) {
		parsed, err := parse(answer)
		if err != nil {
			return
		}
		use(parsed)
		var restored T
		text, err := json.Marshal(parsed)
		if err != nil || json.Unmarshal(text, &restored) != nil || !reflect.DeepEqual(parsed, restored) {
			t.Errorf("%v came back as %v: %v", parsed, restored, err)
		}
	})
}

func FuzzUsers(f *testing.F) { fuzzAnswers(f, userAnswers, parseUsers, func([]User) {}) }

func FuzzConfig(f *testing.F) {
	fuzzAnswers(f, configAnswers, parseConfig, func(config Config) {
		for _, route := range config.Routes {
			route.Patterns()
		}
	})
}
