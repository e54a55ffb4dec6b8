package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/wgft/wgft/internal/dnsnames"
	"github.com/wgft/wgft/meter"
	"github.com/wgft/wgft/policy"
)

// A Flow is one TCP stream or UDP association, from the moment its user is known.
type Flow struct {
	slot    slot
	id      uint64
	lease   *policy.Lease
	permit  policy.Permit
	gate    *meter.Gate
	dst     policy.Destination
	started time.Time
	ctx     context.Context // the lease's, and ended by whatever else ends the flow
	cancel  context.CancelCauseFunc
	closing sync.Once
	// At an exit, the names that its last address was allowed by. A flow may well
	// outlast DNS's memory of them.
	named atomic.Pointer[dnsnames.Known]

	mu    sync.Mutex
	state FlowState
	via   string
	addr  netip.Addr // what was dialled

	// For TCP only.
	client  *Client
	far     Stream
	early   []byte
	unwatch func() bool
	pumps   atomic.Int32 // directions still copying
	ended   atomic.Int32 // directions that met a clean end
}

// FlowState is how far along the path a flow is.
type FlowState string

// The states of a flow.
const (
	Queued   FlowState = "queued"
	Dialling FlowState = "dialling"
	Running  FlowState = "running"
)

// FlowStatus is a flow at one moment.
type FlowStatus struct {
	ID    uint64
	Rule  string
	User  string
	Proto policy.Proto
	Src   netip.AddrPort
	// Dst is zero for an association whose datagrams each name their own.
	Dst      policy.Destination
	Via      string
	State    FlowState
	Started  time.Time
	Up, Down uint64 // payload
}

// Status returns what the flow is and has moved.
func (f *Flow) Status() FlowStatus {
	up, down := f.gate.Totals()
	f.mu.Lock()
	defer f.mu.Unlock()
	return FlowStatus{
		ID: f.id, Rule: f.slot.Name, User: f.lease.User(), Proto: f.slot.proto, Src: f.slot.src,
		Dst: f.dst, Via: f.via, State: f.state, Started: f.started, Up: up, Down: down,
	}
}

// Gate returns the flow's gate: to charge a handshake's bytes, to ask what holds
// the flow back, or to move it in the queue.
func (f *Flow) Gate() *meter.Gate { return f.gate }

// Context ends when the flow does, with the reason as its cause.
func (f *Flow) Context() context.Context { return f.ctx }

// SendHeader writes to the far side of a flow from Connect, ahead of the client's
// bytes. It counts as overhead, not as payload.
func (f *Flow) SendHeader(header []byte) error {
	n, err := f.far.Write(header)
	f.gate.ChargeOverhead(meter.Up, n)
	return err
}

// Kill resets the flow.
func (f *Flow) Kill() { f.cancel(errKilled) }

// openFlow counts a flow against its user and lists it.
func (s slot) openFlow(lease *policy.Lease, dst policy.Destination) (*Flow, *Refusal) {
	path := s.path()
	f := &Flow{slot: s, lease: lease, dst: dst, started: time.Now(), state: Dialling}
	var denial *policy.Denial
	if f.permit, denial = lease.Admit(s.Name, s.proto, s.src.Addr(), s.capacityFor(lease)); denial != nil {
		return nil, path.record(f.refusal(denial.Reason, denial, dst, ""))
	}
	f.ctx, f.cancel = context.WithCancelCause(lease)
	f.gate = meter.NewGate(f.ctx, lease.Counter())
	path.mu.Lock()
	path.lastID++
	f.id = path.lastID
	path.flows[f.id] = f
	path.mu.Unlock()
	f.recheck() // a change may have come between its slot and the list
	return f, nil
}

// capacityFor returns the flows that a user shares with others on the rule.
func (s slot) capacityFor(lease *policy.Lease) int {
	if lease.User() == s.User {
		return 0 // the rule is this user's alone
	}
	return s.path().pool(s.proto).RuleLimit()
}

// close undoes openFlow. If the user or the routes cut a running flow short, it
// records why.
func (f *Flow) close() {
	f.closing.Do(func() {
		f.cancel(errFinished)
		if status := f.Status(); status.State == Running {
			cause := context.Cause(f.ctx)
			if reason := reasonFor(cause); reason != "" {
				f.slot.path().record(f.refusal(reason, cause, f.dst, status.Via))
			}
		}
		f.gate.Close()
		f.permit.Release()
		path := f.slot.path()
		path.mu.Lock()
		defer path.mu.Unlock()
		delete(path.flows, f.id)
	})
}

func (f *Flow) refusal(reason policy.Reason, cause error, dst policy.Destination, via string) *Refusal {
	refusal := f.slot.refusal(reason, cause)
	refusal.User, refusal.Dst, refusal.via = f.lease.User(), dst, via
	if f.slot.Exit != nil {
		refusal.names = f.slot.path().options.Names.Of(refusal.User, dst.Addr).For(dst.Addr)
	}
	return refusal
}

func (f *Flow) set(state FlowState, via string, addr netip.Addr) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.state, f.via, f.addr = state, via, addr
}

// A route is the router's decision for one destination of a flow.
type route struct {
	policy.Decision
	outbound  *Outbound
	dst       policy.Destination
	returns   bool // into the tunnel that it came from
	forbidden []policy.Pattern
}

var errNoOutbound = fmt.Errorf("there is no such outbound: %w", syscall.ENETDOWN)

// route decides where dst goes. It records nothing.
func (f *Flow) route(routing *routing, dst policy.Destination) (route, error) {
	r := route{dst: dst, Decision: f.decide(routing.router, dst), forbidden: routing.forbidden}
	if r.Denial != nil {
		return r, r.Denial
	}
	r.outbound = routing.outbounds[r.Via]
	if exit := f.slot.port.exit; exit != nil {
		if err := exit.confine(&r); err != nil {
			return r, err
		}
	}
	if r.outbound == nil {
		return r, errNoOutbound
	}
	return r, nil
}

var noRoutes policy.Router

func (f *Flow) decide(router *policy.Router, dst policy.Destination) policy.Decision {
	q := policy.Query{User: f.lease.User(), Groups: f.lease.Groups(), Rule: f.slot.Name, Via: f.slot.Via, Proto: f.slot.proto, Dst: dst}
	if f.slot.Published || f.slot.AllowTarget != nil {
		return noRoutes.Decide(q)
	}
	if f.slot.Exit == nil {
		return router.Decide(q)
	}
	if q.Names = f.named.Load().For(dst.Addr); q.Names != nil {
		if decision := router.Decide(q); decision.Denial == nil {
			return decision
		}
	}
	known := f.slot.path().options.Names.Of(q.User, dst.Addr)
	if q.Names = known.For(dst.Addr); f.slot.asked != "" {
		q.Names = append(slices.Clip(q.Names), f.slot.asked)
	}
	decision := router.Decide(q)
	if decision.Denial == nil && known != nil {
		f.named.Store(known)
	}
	return decision
}

// vet judges the very address that is about to be dialled.
func (f *Flow) vet(r *route, addr netip.Addr) ([]*policy.Denial, error) {
	if isUnresolved(addr) && f.slot.AllowTarget == nil {
		return nil, nil // only the proxy will know the address
	}
	reports, refused := r.CheckAddr(addr)
	if refused == nil && r.outbound.isDirect() && !f.slot.to.IsValid() {
		refused = r.CheckProtected(addr, &f.slot.path().host)
	}
	if refused != nil {
		return reports, refused
	}
	target := netip.AddrPortFrom(addr, r.dst.Port)
	if allows := f.slot.AllowTarget; allows != nil && !allows(target) {
		return reports, targetDenied(target)
	}
	if !f.slot.Published && r.forbids(target, &f.slot.path().host) {
		return reports, ownService(target)
	}
	return reports, nil
}

func (r *route) forbids(target netip.AddrPort, own *host) bool {
	anyOwn := policy.Destination{Addr: netip.IPv4Unspecified(), Port: target.Port()}
	for _, pattern := range r.forbidden {
		if pattern.Matches(policy.AddrDestination(target)) || r.outbound.isDirect() && pattern.Matches(anyOwn) && own.Owns(target.Addr()) {
			return true
		}
	}
	return false
}

func targetDenied(target netip.AddrPort) error {
	return &denial{policy.TargetDenied, func() string {
		return fmt.Sprintf("%s may not be published from this host; to allow it, pass --allow-target %s", target, target)
	}}
}

func ownService(target netip.AddrPort) error {
	return &denial{policy.Protected, func() string {
		return fmt.Sprintf("%s is one of the gateway's own services, which no route can open", target)
	}}
}

// report records what report-only routes would have blocked.
func (f *Flow) report(r *route, reports []*policy.Denial) {
	for _, report := range reports {
		f.slot.path().record(f.refusal(report.Reason, report, r.dst, r.Via))
	}
}

// recheck ends the flow if the present rules and routes forbid it.
func (f *Flow) recheck() {
	if err := f.forbidden(); err != nil {
		f.cancel(err)
	}
}

func (f *Flow) forbidden() error {
	if err := context.Cause(f.slot.live.ctx); err != nil {
		return err
	}
	if denial := f.slot.live.sources.Check(f.slot.src.Addr()); denial != nil {
		return denial
	}
	f.mu.Lock()
	via, addr := f.via, f.addr
	f.mu.Unlock()
	// One not yet routed will be, and each datagram is routed afresh.
	if via == "" || f.slot.proto == policy.UDP {
		return nil
	}
	routing := f.slot.path().routing.Load()
	r, err := f.route(routing, f.dst)
	if err != nil && !errors.Is(err, errNoOutbound) {
		return err
	}
	// A flow that would now go another way stays on its own, if that still exists.
	if !r.returns {
		r.outbound = routing.outbounds[via]
	}
	if r.outbound == nil {
		return fmt.Errorf("the outbound was removed: %w", syscall.ENETDOWN)
	}
	if addr = cmp.Or(addr, f.dst.Addr); !addr.IsValid() {
		return nil
	}
	_, err = f.vet(&r, addr)
	return err
}
