package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/wgft/wgft/internal/explain"
	"github.com/wgft/wgft/policy"
)

// Explain serves wgft's own commands; other programs cannot name its types.
// It tries a flow on the named rule, and reports false if there is no such rule,
// or if it is a forward that does not lead to the trial's Dst.
func (m *Manager) Explain(ctx context.Context, rule string, t explain.Trial) (explain.Result, bool) {
	w := walk{Trial: t}
	m.mu.Lock()
	var chosen *port
	for _, p := range m.ports {
		b := p.binding.Load()
		if b.Name == rule && (!b.to.IsValid() || !t.Dst.IsValid() || b.to == t.Dst) && (chosen == nil || b.to.Port < chosen.binding.Load().to.Port) {
			chosen = p
		}
	}
	if chosen == nil {
		m.mu.Unlock()
		return explain.Result{}, false
	}
	for _, p := range m.ports {
		// A peer is told the resolver on the usual port.
		if b := p.binding.Load(); b.DNS != nil && p.bound() && p.key.on == chosen.key.on && p.addr.Port() == domainPort && (w.resolver == nil || b.Name < w.resolver.Name) {
			w.resolver = b
		}
	}
	b, unbound := chosen.binding.Load(), chosen.err
	m.mu.Unlock()
	return w.run(ctx, b, unbound), true
}

// Explain is Manager.Explain for a rule that has no port, as those of Carry have not.
// If the rule has both Exit and DNS, it is an exit with a resolver of its own.
func (p *Path) Explain(ctx context.Context, rule Rule, t explain.Trial) explain.Result {
	port := p.guestPort(&rule)
	defer port.close()
	w := walk{Trial: t}
	if rule.DNS != nil {
		w.resolver = port.binding.Load()
	}
	return w.run(ctx, port.binding.Load(), nil)
}

// A walk is a Trial on its way. Each step notes its answer, and reports whether
// the walk goes on.
type walk struct {
	explain.Trial
	result   explain.Result
	slot     slot
	lease    *policy.Lease
	resolver *binding // the DNS rule that an exit's peers ask
}

func (w *walk) run(ctx context.Context, b *binding, unbound error) explain.Result {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if b.to.IsValid() {
		w.Dst = b.to
	}
	w.slot = slot{new(*b), cmp.Or(w.Proto, b.Proto, policy.TCP), netip.AddrPortFrom(w.Src, 0)}
	w.result = explain.Result{User: w.User, Proto: w.slot.proto, Dst: w.Dst}
	switch {
	case unbound != nil:
		w.fail("listen", fmt.Errorf("the rule is pending: %w", unbound))
	case b.DNS != nil && b.Exit == nil:
		if w.admitSource(w.slot.proto) && w.identify() && w.Dst.Name != "" {
			w.askDNS(ctx, b)
		}
	case b.Exit != nil && w.Dst.Name != "":
		w.askAndConnect(ctx)
	case w.enter() && w.Dst.IsValid():
		w.connect(ctx, w.Dst)
	}
	return w.result
}

func (w *walk) pass(step, format string, args ...any) bool {
	w.result.Steps = append(w.result.Steps, explain.Step{Name: step, Text: fmt.Sprintf(format, args...)})
	return true
}

func (w *walk) doubt(step, format string, args ...any) bool {
	w.result.Steps = append(w.result.Steps, explain.Step{Name: step, Text: fmt.Sprintf(format, args...), Doubt: true})
	return true
}

func (w *walk) fail(step string, err error) bool {
	failed := explain.Step{Name: step, Text: err.Error()}
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		failed.Reason = refusal.Reason
	}
	w.result.Steps, w.result.Err = append(w.result.Steps, failed), err
	return false
}

func (w *walk) deny(step string, denial *policy.Denial) bool {
	return w.fail(step, w.slot.refusal(denial.Reason, denial))
}

// enter takes the steps of binding.admit, of a door's login and of slot.openFlow.
func (w *walk) enter() bool {
	if w.slot.Associates && w.slot.proto == policy.UDP {
		// The association is asked for over TCP.
		return w.admitSource(policy.TCP) && w.takeSlot(policy.TCP) && w.identify() &&
			w.admitSource(policy.TCP, policy.UDP) && w.takeSlot(policy.UDP) && w.admitUser()
	}
	return w.admitSource(w.slot.proto) && w.takeSlot(w.slot.proto) && (w.lease != nil || w.identify()) && w.admitUser()
}

func (w *walk) admitSource(protos ...policy.Proto) bool {
	limits, again := w.slot.Admission, len(protos) > 1
	if w.Src.IsValid() {
		if denial := w.slot.live.sources.TryAdmit(w.Src, protos...); denial != nil {
			return w.deny("source", denial)
		}
	}
	switch {
	case again:
		return true
	case len(limits.AllowFrom)+len(limits.DenyFrom)+limits.FlowsPerSource == 0 && limits.NewFlowsPerSecond == 0:
		return w.pass("source", "the rule admits any source")
	case !w.Src.IsValid():
		return w.doubt("source", "the rule limits its sources, and the client's address was not given")
	}
	return w.pass("source", "%s is admitted", w.Src)
}

func (w *walk) takeSlot(proto policy.Proto) bool {
	s := slot{w.slot.binding, proto, w.slot.src}
	if full, ok := s.handle().TryAcquire(); !ok {
		return w.fail("budget", s.poolRefusal(full))
	}
	pool := s.path().pool(proto)
	return w.pass("budget", "%d of %d %s slots are in use, %d by this rule", pool.InUse(), pool.Total(), proto, pool.RuleFlows(s.Name))
}

func (w *walk) identify() bool {
	users := w.slot.path().options.Users
	if door, ok := w.slot.Door.(interface{ LogsIn(string) (bool, error) }); ok {
		if asks, err := door.LogsIn(w.User); asks && err != nil {
			return w.fail("user", w.slot.refusal(policy.AuthFailed, err))
		} else if asks {
			return w.become(users.TryLogin(w.Src, w.User)) && w.pass("user", "%s, given the right password", w.whoIs())
		}
	}
	if w.slot.Tunnel != "" && !w.Src.IsValid() {
		return w.become(users.Lease(cmp.Or(w.User, policy.DefaultUser))) &&
			w.doubt("user", "supposing that %s had a peer in tunnel %s", w.whoIs(), w.slot.Tunnel)
	}
	lease, denial := w.slot.ownersLease()
	var billed string
	if denial != nil {
		billed = denial.User
	} else {
		billed = lease.User()
	}
	switch {
	case w.User != "" && billed != "" && billed != w.User:
		return w.become(users.Lease(w.User)) && w.doubt("user", "supposing that it were %s; the rule bills this client to %s", w.whoIs(), billed)
	case !w.become(lease, denial):
		return false
	case w.slot.Tunnel != "":
		return w.pass("user", "%s, whose peer has %s", w.whoIs(), w.Src)
	}
	return w.pass("user", "%s, with no login", w.whoIs())
}

func (w *walk) become(lease *policy.Lease, denial *policy.Denial) bool {
	if denial != nil {
		w.result.User = cmp.Or(denial.User, w.User)
		return w.deny("user", denial)
	}
	w.lease, w.result.User = lease, lease.User()
	return true
}

func (w *walk) whoIs() string {
	if groups := w.lease.Groups(); len(groups) > 0 {
		return fmt.Sprintf("%s (group %s)", w.lease.User(), strings.Join(groups, " in "))
	}
	return w.lease.User()
}

func (w *walk) admitUser() bool {
	switch denial := w.lease.TryAdmit(w.slot.Name, w.slot.proto, w.Src, w.slot.capacityFor(w.lease)); {
	case denial == nil:
		return true
	case denial.Reason == policy.UserSources && !w.Src.IsValid():
		return w.doubt("user", "only from a source that is in use already: %v", denial)
	default:
		return w.deny("user", denial)
	}
}
