package policy

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"
)

var (
	ip   = netip.MustParseAddr
	home = ip("192.0.2.1")
	away = ip("198.51.100.1")
)

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

func TestAllowAndDeny(t *testing.T) {
	s := NewSources(AdmissionLimits{AllowFrom: prefixes("::ffff:192.0.2.0/120", "fe80::/10"), DenyFrom: prefixes("192.0.2.9/32")})
	wantReason(t, s.Admit(TCP, home), "")
	wantReason(t, s.Admit(TCP, ip("fe80::1%eth0")), "")
	wantSentence(t, s.Admit(TCP, ip("::ffff:192.0.2.9")), "source 192.0.2.9 is in the rule's deny_from")
	wantSentence(t, s.Admit(TCP, away), "source 198.51.100.1 is not in the rule's allow_from")

	s.SetLimits(AdmissionLimits{DenyFrom: prefixes("192.0.2.0/24")})
	wantReason(t, s.Check(home), SourceDenied)
	wantReason(t, s.Check(away), "")
}

func TestFlowsPerSource(t *testing.T) {
	s := NewSources(AdmissionLimits{})
	wantReason(t, s.Admit(TCP, ip("2001:db8::1")), "")
	s.SetLimits(AdmissionLimits{FlowsPerSource: 2}) // counts the flow that is already there
	wantReason(t, s.Admit(TCP, ip("2001:db8::2")), "")
	wantSentence(t, s.Admit(TCP, ip("2001:db8::3")), "source 2001:db8::/64 holds 2 tcp flows and may hold 2; raise the rule's flows_per_source")
	wantReason(t, s.Admit(UDP, ip("2001:db8::3")), "")
	wantReason(t, s.Admit(TCP, ip("2001:db8:0:1::1")), "")

	s.Release(TCP, ip("2001:db8::1"))
	s.Release(TCP, home) // a surplus release opens nothing
	wantReason(t, s.Admit(TCP, ip("2001:db8::3")), "")
	wantReason(t, s.Admit(TCP, ip("2001:db8::3")), SourceCap)
}

func TestNewFlowsPerSecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := AdmissionLimits{NewFlowsPerSecond: 4}
		s := NewSources(limits)
		for range 4 {
			wantReason(t, s.Admit(TCP, home), "")
		}
		s.SetLimits(limits) // a reload refills nothing
		wantReason(t, s.Admit(TCP, home), SourceRate)
		wantReason(t, s.Admit(TCP, away), "")
		time.Sleep(249 * time.Millisecond)
		wantReason(t, s.Admit(TCP, home), SourceRate)
		time.Sleep(time.Millisecond)
		wantReason(t, s.Admit(TCP, home), "")
		wantReason(t, s.Admit(TCP, home), SourceRate)
	})
}

func TestTablesStayBounded(t *testing.T) {
	s, a := NewSources(AdmissionLimits{NewFlowsPerSecond: 1}), NewAdmission()
	src := ip("10.0.0.0")
	for range rememberedSources + 100 {
		src = src.Next()
		wantReason(t, s.Admit(UDP, src), "")
		s.Release(UDP, src)
		wantReason(t, denied(a.Login(src, "al", "guess")), AuthFailed)
	}
	if len(s.held) != 0 || s.rates.Len() != rememberedSources || a.logins.sources.Len() != rememberedSources {
		t.Errorf("%d held, %d rates, %d login records", len(s.held), s.rates.Len(), a.logins.sources.Len())
	}
}
