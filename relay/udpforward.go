package relay

import (
	"net/netip"
	"sync"

	"github.com/wgft/wgft/policy"
)

// A udpForward is a UDP port with an association for each of its clients.
type udpForward struct {
	port   *port
	socket PacketSocket

	mu           sync.Mutex
	associations map[clientKey]*FanOut
	accepting    bool
	idle         func() // while retiring: told when the last association ends
}

// A clientKey has the local address too, as replies must come from it.
type clientKey struct{ local, remote netip.AddrPort }

func openUDPForward(p *port) (u *udpForward, err error) {
	u = &udpForward{port: p, associations: make(map[clientKey]*FanOut)}
	if u.socket, err = listenUDP(p.key.on, p.key.addr, u.receive); err != nil {
		return nil, err
	}
	return u, nil
}

func (u *udpForward) resume() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.accepting, u.idle = true, nil
}

// retire reports whether any association is left.
func (u *udpForward) retire(idle func()) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.accepting, u.idle = false, idle
	return len(u.associations) > 0
}

func (u *udpForward) close() {
	u.mu.Lock()
	u.accepting, u.idle = false, nil
	for _, f := range u.associations {
		f.flow.cancel(errRuleRemoved)
	}
	u.mu.Unlock()
	u.socket.Close()
}

func (u *udpForward) receive(batch []Datagram) {
	for len(batch) > 0 {
		key, run := clientKey{batch[0].Local, batch[0].Remote}, 1
		f := u.association(key)
		if f != nil {
			for run < len(batch) && batch[run].Remote == key.remote && batch[run].Local == key.local {
				run++
			}
			f.Send(f.flow.dst, batch[:run])
		}
		batch = batch[run:]
	}
}

// association returns the client's, which it opens if need be, or nil.
func (u *udpForward) association(key clientKey) *FanOut {
	u.mu.Lock()
	defer u.mu.Unlock()
	if f := u.associations[key]; f != nil || !u.accepting {
		return f
	}
	return u.openLocked(key)
}

func (u *udpForward) openLocked(key clientKey) *FanOut {
	s, refusal := u.port.binding.Load().admit(policy.UDP, key.remote)
	if refusal != nil {
		return nil
	}
	lease, refusal := s.owner()
	if refusal != nil {
		s.release()
		return nil
	}
	reply := func(batch []Datagram) (int, error) {
		for i := range batch {
			batch[i].Local, batch[i].Remote = key.local, key.remote
		}
		return u.socket.Send(batch)
	}
	f, refusal := s.openFanOut(lease, reply, func() { u.forget(key) })
	if refusal == nil {
		u.associations[key] = f
	}
	return f
}

func (u *udpForward) forget(key clientKey) {
	u.mu.Lock()
	delete(u.associations, key)
	idle, last := u.idle, len(u.associations) == 0
	u.mu.Unlock()
	if idle != nil && last {
		idle()
	}
}
