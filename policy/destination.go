package policy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// Proto is a flow's transport. Where a Proto selects flows, zero selects both.
type Proto uint8

// The transports.
const (
	TCP Proto = iota + 1
	UDP
)

// ParseProto reads "tcp" or "udp", in any case.
func ParseProto(s string) (Proto, error) {
	switch strings.ToLower(s) {
	case "tcp":
		return TCP, nil
	case "udp":
		return UDP, nil
	}
	return 0, fmt.Errorf(`protocol %q: want "tcp" or "udp"`, s)
}

// String returns "tcp", "udp" or, for zero, "any".
func (p Proto) String() string {
	switch p {
	case TCP:
		return "tcp"
	case UDP:
		return "udp"
	}
	return "any"
}

// A Destination is where a flow wants to go: a name or an address, never both.
// Routes rely on the normal form that the constructors give, in which two
// spellings of one place compare equal.
type Destination struct {
	Name string     // lower-case ASCII, without a final dot
	Addr netip.Addr // unmapped, without a zone
	Port uint16
}

// AddrDestination returns the destination for an address.
func AddrDestination(ap netip.AddrPort) Destination {
	return Destination{Addr: plainAddr(ap.Addr()), Port: ap.Port()}
}

// NewDestination returns the destination for a name or an address literal.
// It refuses forms such as 0x7f.1 and 2130706433, which a route would take for
// a name and some resolvers for an address.
func NewDestination(host string, port uint16) (Destination, error) {
	name, addr, err := parseHost(host)
	if err != nil {
		return Destination{}, fmt.Errorf("host %.80q: %w", host, err)
	}
	return Destination{Name: name, Addr: addr, Port: port}, nil
}

// ParseDestination reads "host:port", with an IPv6 address in brackets.
func ParseDestination(s string) (Destination, error) {
	host, portText, err := net.SplitHostPort(s)
	if err != nil {
		return Destination{}, fmt.Errorf("destination %.80q: want host:port, such as example.org:443 or [2001:db8::1]:443", s)
	}
	port, err := parsePort(portText)
	if err != nil {
		return Destination{}, fmt.Errorf("destination %.80q: %w", s, err)
	}
	return NewDestination(host, port)
}

// IsValid reports whether d has a name or an address.
func (d Destination) IsValid() bool { return d.Name != "" || d.Addr.IsValid() }

// AddrPort returns the address and port. It is not valid for a name.
func (d Destination) AddrPort() netip.AddrPort { return netip.AddrPortFrom(d.Addr, d.Port) }

// Host returns the name, or the address as text.
func (d Destination) Host() string {
	if d.Addr.IsValid() {
		return d.Addr.String()
	}
	return d.Name
}

// String returns "host:port", or "" for the zero Destination.
func (d Destination) String() string {
	if !d.IsValid() {
		return ""
	}
	return net.JoinHostPort(d.Host(), strconv.Itoa(int(d.Port)))
}

const (
	maxName  = 253
	maxLabel = 63
)

var (
	errNameLength = fmt.Errorf("a name has 1 to %d characters, and 1 to %d between dots", maxName, maxLabel)
	errNameChars  = errors.New("a name has only letters, digits, '-', '_' and dots")
	errNumeric    = errors.New("neither a name nor an address; write an IPv4 address as four decimal numbers, such as 192.0.2.1")
	errNotIPv6    = errors.New("not an IPv6 address")
	errZone       = errors.New("an address may not have a zone")

	// Underscores are common in real names, so the strict host name rules stay off.
	toPunycode = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false))
)

func plainAddr(a netip.Addr) netip.Addr { return a.Unmap().WithZone("") }

func parsePort(s string) (uint16, error) {
	n, err := strconv.ParseUint(s, 10, 16)
	if err != nil || n == 0 {
		return 0, fmt.Errorf("port %.20q is not a number from 1 to 65535", s)
	}
	return uint16(n), nil
}

// parseHost returns either a name or an address, in normal form.
func parseHost(host string) (string, netip.Addr, error) {
	if len(host) > maxName*utf8.UTFMax {
		return "", netip.Addr{}, errNameLength
	}
	if strings.Contains(host, ":") {
		addr, err := parseIPv6(host)
		return "", addr, err
	}
	if strings.ContainsFunc(host, func(r rune) bool { return r >= utf8.RuneSelf }) {
		ascii, err := toPunycode.ToASCII(host)
		if err != nil || !utf8.ValidString(host) {
			return "", netip.Addr{}, errNameChars
		}
		host = ascii
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if endsInNumber(host) {
		addr, err := netip.ParseAddr(host)
		if err != nil || !addr.Is4() {
			return "", netip.Addr{}, errNumeric
		}
		return "", addr, nil
	}
	return host, netip.Addr{}, checkName(host)
}

func parseIPv6(host string) (netip.Addr, error) {
	if host[0] == '[' && host[len(host)-1] == ']' {
		host = host[1 : len(host)-1]
	}
	addr, err := netip.ParseAddr(host)
	if err != nil {
		return netip.Addr{}, errNotIPv6
	}
	if addr.Zone() != "" {
		return netip.Addr{}, errZone
	}
	return addr.Unmap(), nil
}

// endsInNumber is the URL standard's test for a host that is meant as IPv4.
func endsInNumber(host string) bool {
	last := host[strings.LastIndexByte(host, '.')+1:]
	if hex, ok := strings.CutPrefix(last, "0x"); ok {
		return strings.Trim(hex, "0123456789abcdef") == ""
	}
	return last != "" && strings.Trim(last, "0123456789") == ""
}

func checkName(name string) error {
	if len(name) > maxName {
		return errNameLength
	}
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > maxLabel {
			return errNameLength
		}
		for _, c := range []byte(label) {
			if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' {
				return errNameChars
			}
		}
	}
	return nil
}
