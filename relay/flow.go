package relay

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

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

// Kill resets the flow.
func (f *Flow) Kill() { f.cancel(errKilled) }

// openFlow counts a flow against its user and lists it.
func (s slot) openFlow(lease *policy.Lease, dst policy.Destination) (*Flow, *Refusal) {
	path := s.path()
	f := &Flow{slot: s, lease: lease, dst: dst, started: time.Now(), state: Dialling}
	capacity := path.pool(s.proto).RuleLimit()
	if lease.User() == s.User {
		capacity = 0 // the rule is this user's alone
	}
	var denial *policy.Denial
	if f.permit, denial = lease.Admit(s.Name, s.proto, s.src.Addr(), capacity); denial != nil {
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

func (f *Flow) refusal(reason Reason, cause error, dst policy.Destination, via string) *Refusal {
	refusal := f.slot.refusal(reason, cause)
	refusal.User, refusal.Dst, refusal.via = f.lease.User(), dst, via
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
	outbound *Outbound
	dst      policy.Destination
}

// route decides where dst goes. It records nothing.
func (f *Flow) route(routing *routing, dst policy.Destination) (route, error) {
	r := route{dst: dst, Decision: routing.router.Decide(policy.Query{
		User: f.lease.User(), Groups: f.lease.Groups(), Rule: f.slot.Name, Via: f.slot.Via, Proto: f.slot.proto, Dst: dst,
	})}
	if r.Denial != nil {
		return r, r.Denial
	}
	if r.outbound = routing.outbounds[r.Via]; r.outbound == nil {
		return r, fmt.Errorf("there is no such outbound: %w", syscall.ENETDOWN)
	}
	return r, nil
}

// vet judges the very address that is about to be dialled.
func (f *Flow) vet(r *route, addr netip.Addr) (reports []*policy.Denial, denial *policy.Denial) {
	reports, denial = r.CheckAddr(addr)
	if denial == nil && r.outbound.isDirect() && !f.slot.to.IsValid() {
		denial = r.CheckProtected(addr, &f.slot.path().host)
	}
	return reports, denial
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
	if r.Denial != nil {
		return err
	}
	// A flow that would now go another way stays on its own, if that still exists.
	if r.outbound = routing.outbounds[via]; r.outbound == nil {
		return fmt.Errorf("the outbound was removed: %w", syscall.ENETDOWN)
	}
	if addr = cmp.Or(addr, f.dst.Addr); addr.IsValid() {
		if _, denial := f.vet(&r, addr); denial != nil {
			return denial
		}
	}
	return nil
}
