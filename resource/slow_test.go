package resource

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
)

// slowPool recomputes the formula from its listeners for every question.
type slowPool struct {
	total     int
	listeners []*slowListener
	refusals  map[string]map[Reason]uint64
}

type slowListener struct {
	real              *Listener
	rule              string
	flows             int
	accepting, closed bool
}

func (p *slowPool) books() (inUse, ruleCap, reserve int, ruleFlows map[string]int) {
	ruleFlows = map[string]int{}
	for _, l := range p.listeners {
		inUse += l.flows
		if l.accepting {
			ruleFlows[l.rule] += l.flows
		}
	}
	ruleCap = p.total - p.total/2
	if len(ruleFlows) >= 2 {
		reserve = (p.total - ruleCap) / (len(ruleFlows) - 1)
	}
	return inUse, ruleCap, reserve, ruleFlows
}

func (p *slowPool) acquire(l *slowListener) (Refusal, bool) {
	inUse, ruleCap, reserve, ruleFlows := p.books()
	r := Refusal{RuleID: l.rule, InUse: inUse, Total: p.total, RuleFlows: ruleFlows[l.rule], RuleCap: ruleCap, Reserve: reserve}
	free := p.total - inUse
	for rule, flows := range ruleFlows {
		if rule != l.rule {
			r.OtherRules++
			free -= max(0, reserve-flows)
		}
	}
	withinCap := len(ruleFlows) < 2 || r.RuleFlows < ruleCap
	withinReserves := r.RuleFlows < reserve || free >= 1
	switch {
	case inUse >= p.total:
		r.Reason, r.RuleFlows = ReasonBudget, 0
	case !withinCap:
		r.Reason = ReasonRuleCap
	case !withinReserves:
		r.Reason = ReasonReserve
	default:
		l.flows++
		return Refusal{}, true
	}
	if p.refusals[l.rule] == nil {
		p.refusals[l.rule] = map[Reason]uint64{}
	}
	p.refusals[l.rule][r.Reason]++
	return r, false
}

func TestPoolAgreesWithSlowModel(t *testing.T) {
	seen := map[Reason]int{}
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 0))
		slow := &slowPool{total: 16 + rng.IntN(30), refusals: map[string]map[Reason]uint64{}}
		pool := NewPool(slow.total)
		rules := 1 + rng.IntN(6)
		for step := range 400 {
			rule := fmt.Sprint(rng.IntN(rules))
			op := rng.IntN(50)
			var l *slowListener
			if len(slow.listeners) == 0 {
				op %= 2
			} else {
				l = slow.listeners[rng.IntN(len(slow.listeners))]
			}
			switch {
			case op == 0:
				slow.listeners = append(slow.listeners, &slowListener{real: pool.Listener(rule), rule: rule, accepting: true})
			case op == 1:
				slow.listeners = append(slow.listeners, &slowListener{real: pool.PendingListener(rule), rule: rule})
			case op < 5:
				l.real.Accept()
				l.accepting = !l.closed
			case op == 5:
				l.real.StopAccepting()
				l.accepting = false
			case op == 6:
				l.real.Close()
				l.accepting, l.closed = false, true
			case op == 7:
				l.real.SetRule(rule)
				l.rule = rule
			case op < 24:
				l.real.Release()
				l.flows = max(0, l.flows-1)
			default:
				got, gotOK := l.real.Acquire()
				want, wantOK := slow.acquire(l)
				if got != want || gotOK != wantOK {
					t.Fatalf("seed %d step %d: Acquire = %#v, %v; want %#v, %v", seed, step, got, gotOK, want, wantOK)
				}
				seen[got.Reason]++
			}
			inUse, ruleCap, reserve, ruleFlows := slow.books()
			limit := slow.total
			if len(ruleFlows) >= 2 {
				limit = ruleCap
			}
			got := [...]int{pool.InUse(), pool.RuleCap(), pool.Reserve(), pool.Rules(), pool.RuleFlows(rule), pool.RuleLimit()}
			want := [...]int{inUse, ruleCap, reserve, len(ruleFlows), ruleFlows[rule], limit}
			if got != want {
				t.Fatalf("seed %d step %d: books = %v, want %v", seed, step, got, want)
			}
		}
		if got := pool.Refusals(); !reflect.DeepEqual(got, slow.refusals) {
			t.Fatalf("seed %d: refusals = %v, want %v", seed, got, slow.refusals)
		}
	}
	for _, reason := range []Reason{"", ReasonBudget, ReasonRuleCap, ReasonReserve} {
		if seen[reason] < 100 {
			t.Errorf("outcome %q came up only %d times", reason, seen[reason])
		}
	}
}
