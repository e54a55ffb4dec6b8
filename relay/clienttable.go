package relay

import (
	"net/netip"
	"sync"

	"github.com/wgft/wgft/policy"
)

// A clientTable holds an association for each client of a UDP port or an exit.
type clientTable struct {
	port *port
	open associator

	mu           sync.Mutex
	associations map[clientKey]*FanOut
	accepting    bool
	idle         func() // while retiring: told when the last association ends
}

// An associator calls openFanOut with the way back to the client.
type associator func(key clientKey, s slot, lease *policy.Lease, ended func()) (*FanOut, *Refusal)

// A forward's clientKey has the local address too, as replies must come from it.
type clientKey struct {
	local, remote netip.AddrPort
	echo          bool
}

func newClientTable(p *port, open associator) *clientTable {
	return &clientTable{port: p, open: open, associations: make(map[clientKey]*FanOut)}
}

func (t *clientTable) resume() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.accepting, t.idle = true, nil
}

func (t *clientTable) isAccepting() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.accepting
}

// retire reports whether any association is left.
func (t *clientTable) retire(idle func()) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.accepting, t.idle = false, idle
	return len(t.associations) > 0
}

func (t *clientTable) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.accepting, t.idle = false, nil
	for _, f := range t.associations {
		f.flow.cancel(errRuleRemoved)
	}
}

// association returns the client's, which it opens if need be, or nil.
func (t *clientTable) association(key clientKey) *FanOut {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f := t.associations[key]; f != nil || !t.accepting {
		return f
	}
	return t.openLocked(key)
}

func (t *clientTable) openLocked(key clientKey) *FanOut {
	s, refusal := t.port.binding.Load().admit(policy.UDP, key.remote)
	if refusal != nil {
		return nil
	}
	lease, refusal := s.owner()
	if refusal != nil {
		s.release()
		return nil
	}
	f, refusal := t.open(key, s, lease, func() { t.forget(key) })
	if refusal == nil {
		t.associations[key] = f
	}
	return f
}

func (t *clientTable) forget(key clientKey) {
	t.mu.Lock()
	delete(t.associations, key)
	idle, last := t.idle, len(t.associations) == 0
	if last {
		t.associations = make(map[clientKey]*FanOut) // a map never shrinks
	}
	t.mu.Unlock()
	if idle != nil && last {
		idle()
	}
}
