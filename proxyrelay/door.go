package proxyrelay

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/wgft/wgft/policy"
	"github.com/wgft/wgft/relay"
)

const (
	// handshakeTimeout runs from the accept until the client has logged in and
	// said what it wants, however many bytes it trickles meanwhile.
	handshakeTimeout = 10 * time.Second
	// maxHandshakes is how many of those one source may have open, which leaves
	// room for a browser's burst.
	maxHandshakes = 64
)

var errHandshakes = fmt.Errorf("the source has %d unfinished proxy handshakes, which is the most allowed; restrict who connects with allow_from", maxHandshakes)

// doorSettings are those of a rule that decide who a client is and how it leaves.
type doorSettings struct {
	rule, via, user string
	auth            bool
}

// A door serves the clients of one rule, for as long as its settings stay.
type door struct {
	doorSettings
	handshakes *handshakes
	current    context.Context // ends when new clients no longer come here
	retire     context.CancelFunc
}

// Serve implements relay.Door.
func (d *door) Serve(client *relay.Client) {
	s := &session{door: d, client: client}
	if src := client.Source().Addr(); !src.IsLoopback() {
		if s.counted = d.handshakes.begin(src); !s.counted {
			_ = client.Refuse(policy.SourceCap, errHandshakes) // it has asked nothing, so hears only the reset
			client.Abort()
			return
		}
	}
	defer s.endHandshake()
	_ = client.SetDeadline(time.Now().Add(handshakeTimeout)) // if closed, the first read says so
	s.serve()
}

// LogsIn is relay.Door's optional method.
func (d *door) LogsIn(user string) (bool, error) { return d.auth, d.checkLogin(user, user != "") }

// checkLogin judges a login by its name alone.
func (d *door) checkLogin(name string, offered bool) error {
	switch {
	case !offered:
		return errNoLogin
	case d.user != "" && name != d.user:
		return errOtherUser
	}
	return nil
}

// handshakes counts unfinished ones. Each holds a slot, so the Pool bounds the table.
type handshakes struct {
	mu       sync.Mutex
	bySource map[netip.Prefix]int
}

func (h *handshakes) begin(src netip.Addr) bool {
	source := policy.SourceOf(src)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.bySource[source] >= maxHandshakes {
		return false
	}
	h.bySource[source]++
	return true
}

func (h *handshakes) end(src netip.Addr) {
	source := policy.SourceOf(src)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.bySource[source]--; h.bySource[source] == 0 {
		delete(h.bySource, source)
	}
}
