package policy

import (
	"fmt"
	"net/netip"
	"sync"

	"github.com/gaissmai/bart"
	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"
)

// AdmissionLimits is what an operator allows each source on one rule. The zero
// value allows everything. An IPv6 source counts by its /64.
type AdmissionLimits struct {
	AllowFrom []netip.Prefix // if not empty, only these are admitted
	DenyFrom  []netip.Prefix // wins over AllowFrom
	// FlowsPerSource caps the flows that a source holds, TCP and UDP apart.
	FlowsPerSource int
	// NewFlowsPerSecond limits how fast a source opens them, with a burst of one
	// second's worth.
	NewFlowsPerSecond float64
}

// rememberedSources bounds each table of rates. When one is full the source
// seen longest ago is forgotten, and starts afresh if it returns.
const rememberedSources = 16384

// Sources enforces one rule's AdmissionLimits.
type Sources struct {
	mu          sync.Mutex
	allow, deny *bart.Lite // nil when empty
	maxFlows    int
	perSecond   float64
	held        map[heldKey]int // only sources with live flows, so the flow budget bounds it
	rates       *simplelru.LRU[netip.Addr, *rate.Limiter]
}

type heldKey struct {
	source netip.Addr
	proto  Proto
}

// NewSources returns a Sources that holds no flows.
func NewSources(limits AdmissionLimits) *Sources {
	s := &Sources{held: map[heldKey]int{}, rates: newSourceTable[*rate.Limiter]()}
	s.SetLimits(limits)
	return s
}

// SetLimits changes the limits and keeps the counts. Flows over a lowered cap
// stay; use Check to find those whose source is no longer allowed.
func (s *Sources) SetLimits(limits AdmissionLimits) {
	allow, deny := prefixSet(limits.AllowFrom), prefixSet(limits.DenyFrom)
	s.mu.Lock()
	defer s.mu.Unlock()
	if limits.NewFlowsPerSecond != s.perSecond {
		s.rates.Purge()
	}
	s.allow, s.deny = allow, deny
	s.maxFlows, s.perSecond = limits.FlowsPerSource, limits.NewFlowsPerSecond
}

// Check applies AllowFrom and DenyFrom alone, and counts nothing.
func (s *Sources) Check(src netip.Addr) *Denial {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checkLocked(plainAddr(src))
}

func (s *Sources) checkLocked(src netip.Addr) *Denial {
	var problem string
	switch {
	case s.deny != nil && s.deny.Contains(src):
		problem = "is in the rule's deny_from"
	case s.allow != nil && !s.allow.Contains(src):
		problem = "is not in the rule's allow_from"
	default:
		return nil
	}
	return sourceDenied(src, problem)
}

func sourceDenied(src netip.Addr, problem string) *Denial {
	return &Denial{Reason: SourceDenied, sentence: func() string { return fmt.Sprintf("source %s %s", src, problem) }}
}

// Admit counts a new flow from src, or refuses it and counts nothing. Each
// success needs one Release.
func (s *Sources) Admit(proto Proto, src netip.Addr) *Denial {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.judgeLocked(proto, src, (*rate.Limiter).Allow)
	if d == nil {
		s.held[heldKey{SourceOf(src).Addr(), proto}]++
	}
	return d
}

// TryAdmit returns the first denial that Admit would for one flow of each of the
// transports in turn, and counts nothing.
func (s *Sources) TryAdmit(src netip.Addr, protos ...Proto) *Denial {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, proto := range protos {
		if d := s.judgeLocked(proto, src, func(limiter *rate.Limiter) bool { return limiter.Tokens() >= float64(i+1) }); d != nil {
			return d
		}
	}
	return nil
}

func (s *Sources) judgeLocked(proto Proto, src netip.Addr, allow func(*rate.Limiter) bool) *Denial {
	if d := s.checkLocked(plainAddr(src)); d != nil {
		return d
	}
	source := SourceOf(src)
	key := heldKey{source.Addr(), proto}
	if held, limit := s.held[key], s.maxFlows; limit > 0 && held >= limit {
		return &Denial{Reason: SourceCap, sentence: func() string {
			return fmt.Sprintf("source %s holds %d %s flows and may hold %d; raise the rule's flows_per_source", sourceText(source), held, proto, limit)
		}}
	}
	if limit := s.perSecond; limit > 0 && !allow(s.rateLocked(key.source)) {
		return &Denial{Reason: SourceRate, sentence: func() string {
			return fmt.Sprintf("source %s opens more than %g flows a second; raise the rule's new_flows_per_second", sourceText(source), limit)
		}}
	}
	return nil
}

// Release ends a flow that Admit counted.
func (s *Sources) Release(proto Proto, src netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	countDown(s.held, heldKey{SourceOf(src).Addr(), proto})
}

func (s *Sources) rateLocked(source netip.Addr) *rate.Limiter {
	limiter, ok := s.rates.Get(source)
	if !ok {
		limiter = rate.NewLimiter(rate.Limit(s.perSecond), int(min(max(s.perSecond, 1), 1e9)))
		s.rates.Add(source, limiter)
	}
	return limiter
}

// SourceOf returns what counts as one source: an IPv4 address, or an IPv6 /64.
func SourceOf(addr netip.Addr) netip.Prefix {
	addr = plainAddr(addr)
	return netip.PrefixFrom(addr, min(addr.BitLen(), 64)).Masked()
}

func sourceText(source netip.Prefix) string {
	if source.IsSingleIP() {
		return source.Addr().String()
	}
	return source.String()
}

func newSourceTable[V any]() *simplelru.LRU[netip.Addr, V] {
	table, _ := simplelru.NewLRU[netip.Addr, V](rememberedSources, nil) // fails only for a size below 1
	return table
}

func prefixSet(prefixes []netip.Prefix) *bart.Lite {
	if len(prefixes) == 0 {
		return nil
	}
	set := new(bart.Lite)
	for _, p := range prefixes {
		set.Insert(plainPrefix(p))
	}
	return set
}

// countDown takes one off a count, and drops the key at zero.
func countDown[K comparable](counts map[K]int, key K) {
	if counts[key] > 1 {
		counts[key]--
	} else {
		delete(counts, key)
	}
}
