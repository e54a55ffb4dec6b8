package relay

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wgft/wgft/netstack"
	"github.com/wgft/wgft/policy"
	"github.com/wgft/wgft/resource"
)

// Accepting is tried again after a failure, such as for want of descriptors,
// with a pause that doubles between these.
const minAcceptPause, maxAcceptPause = 5 * time.Millisecond, time.Second

// A portKey tells whether two versions of the rules mean the same socket.
type portKey struct {
	on    *netstack.Stack
	proto policy.Proto
	addr  netip.AddrPort
	// Ports left to the system's choice are told apart by their place.
	rule  string
	index int
}

func keyOf(rule *Rule, index int) portKey {
	key := portKey{on: rule.On, proto: rule.Proto, addr: rule.Listen[index]}
	if key.addr.Port() == 0 {
		key.rule, key.index = rule.Name, index
	}
	return key
}

// A port is one listening socket. Its methods are called under its Manager's
// lock, but for those that serve clients.
type port struct {
	path    *Path
	key     portKey
	binding atomic.Pointer[binding]
	// A handle in each pool. They join their pool only once the port serves, so
	// that one which cannot bind does not shrink the other rules' reserves.
	tcpSlots, udpSlots *resource.Listener

	listener net.Listener
	forward  *udpForward
	addr     netip.AddrPort
	err      error
	accepts  sync.Once
}

func newPort(path *Path, key portKey) *port {
	return &port{path: path, key: key, tcpSlots: path.options.TCP.PendingListener(""), udpSlots: path.options.UDP.PendingListener("")}
}

func (p *port) bound() bool { return p.listener != nil || p.forward != nil }

func (p *port) bind() {
	if p.key.proto == policy.UDP {
		if p.forward, p.err = openUDPForward(p); p.err == nil {
			p.addr = p.forward.socket.Addr()
		}
	} else if p.listener, p.err = listenTCP(p.key.on, p.key.addr); p.err == nil {
		p.addr = addrPortOf(p.listener.Addr())
	}
}

func (p *port) assign(b *binding) {
	p.tcpSlots.SetRule(b.Name)
	p.udpSlots.SetRule(b.Name)
	p.binding.Store(b)
}

func (p *port) serve() {
	if p.forward != nil {
		p.udpSlots.Accept()
		p.forward.resume()
		return
	}
	p.tcpSlots.Accept()
	if p.binding.Load().Associates {
		p.udpSlots.Accept()
	} else {
		p.udpSlots.StopAccepting()
	}
	p.accepts.Do(func() { go p.accept() })
}

// retire stops new clients. It reports whether the socket had to stay open for
// live UDP flows, in which case idle is called when the last of them ends.
func (p *port) retire(idle func()) bool {
	if p.forward != nil && p.forward.retire(idle) {
		p.udpSlots.StopAccepting()
		return true
	}
	p.close()
	return false
}

func (p *port) close() {
	p.tcpSlots.Close()
	p.udpSlots.Close()
	if p.listener != nil {
		p.listener.Close()
	}
	if p.forward != nil {
		p.forward.close()
	}
}

func (p *port) accept() {
	pause := minAcceptPause
	for {
		conn, err := p.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(pause)
			pause = min(2*pause, maxAcceptPause)
			continue
		}
		pause = minAcceptPause
		stream := asStream(conn)
		slot, refusal := p.binding.Load().admit(policy.TCP, addrPortOf(conn.RemoteAddr()))
		if refusal != nil {
			stream.Abort() // a reset leaves no TIME_WAIT behind
			continue
		}
		go (&Client{Stream: stream, slot: slot}).serve()
	}
}

// A slot is a source's place in a pool: the first two steps of the path.
type slot struct {
	*binding
	proto policy.Proto
	src   netip.AddrPort
}

func (b *binding) admit(proto policy.Proto, src netip.AddrPort) (slot, *Refusal) {
	s := slot{b, proto, src}
	if denial := b.live.sources.Admit(proto, src.Addr()); denial != nil {
		return slot{}, s.path().record(s.refusal(denial.Reason, denial))
	}
	if full, ok := s.handle().Acquire(); !ok {
		b.live.sources.Release(proto, src.Addr())
		refusal := s.refusal(Reason(full.Reason), nil)
		refusal.Resource = new(full)
		return slot{}, s.path().record(refusal)
	}
	b.live.flows.Add(1)
	s.path().held(proto).Add(1)
	return s, nil
}

func (s slot) release() {
	s.handle().Release()
	s.live.sources.Release(s.proto, s.src.Addr())
	s.live.flows.Add(-1)
	s.path().held(s.proto).Add(-1)
}

func (s slot) path() *Path { return s.port.path }

func (s slot) handle() *resource.Listener {
	if s.proto == policy.UDP {
		return s.port.udpSlots
	}
	return s.port.tcpSlots
}

func (s slot) refusal(reason Reason, cause error) *Refusal {
	return &Refusal{Reason: reason, Rule: s.Name, Proto: s.proto, Src: s.src, Dst: s.to, cause: cause}
}
