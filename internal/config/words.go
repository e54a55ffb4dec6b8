package config

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// The two outbounds that need no declaration.
const (
	Direct = "direct"
	Block  = "block"
)

// RuleType is the kind of front door that a rule is.
type RuleType string

// The rule types.
const (
	Proxy   RuleType = "proxy"
	Forward RuleType = "forward"
	Publish RuleType = "publish"
	Exit    RuleType = "exit"
	DNS     RuleType = "dns"
)

// UnmarshalText reads a rule type.
func (t *RuleType) UnmarshalText(text []byte) error {
	return oneOf(t, text, Proxy, Forward, Publish, Exit, DNS)
}

// Role is the command that runs a daemon.
type Role string

// The roles.
const (
	Agent Role = "agent"
	VPSD  Role = "vpsd"
)

// ProxyProtocol is a version of the PROXY protocol, or zero for none.
type ProxyProtocol uint8

// UnmarshalText reads "v1" or "v2", the bare number, or a boolean for v2 and none.
func (p *ProxyProtocol) UnmarshalText(text []byte) error {
	switch strings.ToLower(string(text)) {
	case "false", "off":
		*p = 0
	case "v1", "1":
		*p = 1
	case "v2", "2", "true", "on":
		*p = 2
	default:
		return errors.New("want v2, v1 or off")
	}
	return nil
}

func (p ProxyProtocol) String() string { return [...]string{"off", "v1", "v2"}[p] }

// Proto is a transport, or "" where none is named.
type Proto string

// The transports.
const (
	TCP Proto = "tcp"
	UDP Proto = "udp"
)

// UnmarshalText reads a transport.
func (p *Proto) UnmarshalText(text []byte) error { return oneOf(p, text, TCP, UDP) }

func oneOf[T ~string](into *T, text []byte, choices ...T) error {
	word := T(strings.ToLower(string(text)))
	if slices.Contains(choices, word) {
		*into = word
		return nil
	}
	words := make([]string, len(choices))
	for i, choice := range choices {
		words[i] = string(choice)
	}
	last := len(words) - 1
	return fmt.Errorf("want %s or %s", strings.Join(words[:last], ", "), words[last])
}

const hidden = "(hidden)"

// Secret is text that prints and marshals as "(hidden)". Convert it to a string to use it.
type Secret string

// Format writes "(hidden)" for every verb.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, hidden) }

// MarshalText returns "(hidden)".
func (Secret) MarshalText() ([]byte, error) { return []byte(hidden), nil }
