package panel

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// Limits on what a panel may say.
const (
	maxUsers   = 200_000
	maxRoutes  = 10_000
	maxMatches = 200_000 // of all routes together
	maxID      = 1 << 53
)

// An ID is the panel's number for a user or a route.
type ID int64

// Orders are a panel's last good answers. Nobody changes them once they are
// made. Their JSON is that of a file in the state directory.
type Orders struct {
	Config Config `json:"config"`
	Users  []User `json:"users"` // by ID
}

// Config is a node's settings in the panel.
type Config struct {
	ListenIP    netip.Addr `json:"listen_ip,omitzero"`
	Port        uint16     `json:"port"`
	TLS         bool       `json:"tls,omitempty"`
	PullSeconds int        `json:"pull_seconds"`
	PushSeconds int        `json:"push_seconds"`
	Routes      []Route    `json:"routes,omitempty"`
	// Custom names the settings, written for other node software, that the panel sent.
	Custom []string `json:"custom,omitempty"`
}

// A Route is one of the panel's, as it was typed there.
type Route struct {
	ID     ID       `json:"id"`
	Action string   `json:"action"`
	Match  []string `json:"match"`
}

// A User is someone whom the panel lets in. Zero is no limit.
type User struct {
	ID      ID     `json:"id"`
	UUID    string `json:"uuid"`
	Rate    uint64 `json:"bytes_per_second,omitempty"`
	Devices int    `json:"devices,omitempty"`
}

const (
	defaultSeconds = 60
	// The panel calls a node offline, and forgets its users' addresses, after 300 s.
	maxSeconds = 240
)

func interval(seconds int) time.Duration {
	if seconds <= 0 {
		seconds = defaultSeconds
	}
	return time.Duration(min(seconds, maxSeconds)) * time.Second
}

// count makes a setting a small whole number. The panel lets negative ones be saved.
func (n number) count() int { return int(math.Ceil(float64(max(0, min(n, 1e6))))) }

func parseConfig(body []byte) (Config, error) {
	var answer struct {
		ListenIP string `json:"listen_ip"`
		Port     number `json:"server_port"`
		TLS      number `json:"tls"`
		Base     struct {
			Pull number `json:"pull_interval"`
			Push number `json:"push_interval"`
		} `json:"base_config"`
		Routes          json.RawMessage `json:"routes"`
		CustomRoutes    json.RawMessage `json:"custom_routes"`
		CustomOutbounds json.RawMessage `json:"custom_outbounds"`
	}
	err := json.Unmarshal(body, &answer)
	if err != nil {
		return Config{}, plainJSONError(err)
	}
	if !answer.Port.isWholeUpTo(math.MaxUint16) {
		return Config{}, errors.New("want a server_port from 1 to 65535")
	}
	config := Config{Port: uint16(answer.Port), TLS: answer.TLS != 0, PullSeconds: answer.Base.Pull.count(), PushSeconds: answer.Base.Push.count()}
	if config.ListenIP.UnmarshalText([]byte(answer.ListenIP)) != nil {
		return Config{}, errors.New("listen_ip is not an address")
	}
	if config.Routes, err = parseRoutes(answer.Routes); err != nil {
		return Config{}, fmt.Errorf("routes: %w", err)
	}
	if !isBlank(answer.CustomRoutes) {
		config.Custom = append(config.Custom, "custom_routes")
	}
	if !isBlank(answer.CustomOutbounds) {
		config.Custom = append(config.Custom, "custom_outbounds")
	}
	return config, nil
}

func parseRoutes(list json.RawMessage) (routes []Route, err error) {
	if isBlank(list) {
		return nil, nil
	}
	type item struct {
		ID     number          `json:"id"`
		Action string          `json:"action"`
		Match  json.RawMessage `json:"match"`
	}
	seen, matches := map[ID]bool{}, 0
	err = eachItem(list, maxRoutes, func(r item) error {
		if !r.ID.isWholeUpTo(maxID) || seen[ID(r.ID)] {
			return errors.New("want an id of its own")
		}
		match, err := parseMatch(r.Match)
		if err != nil {
			return fmt.Errorf("match: %w", err)
		}
		if matches += len(match); matches > maxMatches {
			return fmt.Errorf("the routes have more than the limit of %d matches", maxMatches)
		}
		seen[ID(r.ID)], routes = true, append(routes, Route{ID(r.ID), r.Action, match})
		return nil
	})
	return routes, err
}

// parseMatch keeps an entry that is not text as its JSON, since the panel saves anything.
func parseMatch(list json.RawMessage) (match []string, err error) {
	if isBlank(list) {
		return nil, nil
	}
	err = eachItem(list, maxMatches, func(entry json.RawMessage) error {
		var text string
		if json.Unmarshal(entry, &text) != nil {
			text = strings.ToValidUTF8(string(entry), "?")
		}
		match = append(match, text)
		return nil
	})
	return match, err
}

func parseUsers(body []byte) ([]User, error) {
	var answer struct {
		Users json.RawMessage `json:"users"`
	}
	if err := json.Unmarshal(body, &answer); err != nil {
		return nil, plainJSONError(err)
	}
	type item struct {
		ID      number  `json:"id"`
		UUID    *string `json:"uuid"`
		Mbps    number  `json:"speed_limit"`
		Devices number  `json:"device_limit"`
	}
	users, seen := []User{}, map[ID]bool{}
	err := eachItem(answer.Users, maxUsers, func(u item) error {
		if !u.ID.isWholeUpTo(maxID) || seen[ID(u.ID)] || u.UUID == nil {
			return errors.New("want an id of its own and a uuid")
		}
		const bytesInMegabit = 125_000
		rate := uint64(math.Ceil(float64(max(0, min(u.Mbps, 1e6))) * bytesInMegabit))
		seen[ID(u.ID)], users = true, append(users, User{ID(u.ID), *u.UUID, rate, u.Devices.count()})
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("users: %w", err)
	}
	slices.SortFunc(users, func(a, b User) int { return cmp.Compare(a.ID, b.ID) })
	return users, nil
}
