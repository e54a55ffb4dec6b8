package proxyrelay

import (
	"github.com/pires/go-proxyproto"

	"github.com/wgft/wgft/relay"
)

// A Header is what tells a published service who its client is.
type Header uint8

// The headers: none, or a version of the PROXY protocol.
const (
	NoHeader Header = 0
	ProxyV1  Header = 1
	ProxyV2  Header = 2
)

// Publish returns a TCP forward as a published rule for a relay.Manager. Each of
// its connections starts with header, which is not billed as payload.
func Publish(rule relay.Rule, header Header) relay.Rule {
	rule.Published = true
	if header != NoHeader {
		rule.Door = announcer(header)
	}
	return rule
}

// An announcer is the door that says nothing to the client and one header to the
// service. What the client sends follows untouched, even if it is a header too.
type announcer Header

func (a announcer) Serve(c *relay.Client) {
	if !a.connect(c) {
		c.Abort()
	}
}

func (a announcer) connect(c *relay.Client) bool {
	header, err := proxyproto.HeaderProxyFromAddrs(byte(a), c.RemoteAddr(), c.LocalAddr()).Format()
	if err != nil {
		_ = c.Refuse(relay.BadRequest, err)
		return false
	}
	lease, refusal := c.Owner()
	if refusal != nil {
		return false
	}
	flow, refusal := c.Connect(lease, c.Target(), nil)
	if refusal != nil {
		return false
	}
	if flow.SendHeader(header) != nil {
		flow.Kill()
		flow.Close()
		return false
	}
	flow.Splice()
	return true
}
