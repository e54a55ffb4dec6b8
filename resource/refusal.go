package resource

import "fmt"

// Reason names the check that refused a flow.
type Reason string

// The checks, in the order in which they are made.
const (
	ReasonBudget  Reason = "budget"   // the process holds its whole budget
	ReasonRuleCap Reason = "rule_cap" // the rule holds its half of the budget
	ReasonReserve Reason = "reserve"  // the free slots are kept for other rules
)

// Refusal is the state of a Pool at the moment it refused a flow.
type Refusal struct {
	Reason     Reason
	RuleID     string
	InUse      int
	Total      int
	RuleFlows  int // 0 for ReasonBudget, which does not look at the rule
	RuleCap    int
	Reserve    int
	OtherRules int // accepting rules other than RuleID
}

// String returns the refusal as a sentence with its figures. The Pool does not
// know its protocol, so the caller adds the setting that raises the budget.
func (r Refusal) String() string {
	switch r.Reason {
	case ReasonBudget:
		return fmt.Sprintf("all %d flows of the budget are in use", r.Total)
	case ReasonRuleCap:
		return fmt.Sprintf("rule %q holds %d flows, and one rule among several may hold %d of the budget of %d",
			r.RuleID, r.RuleFlows, r.RuleCap, r.Total)
	case ReasonReserve:
		return fmt.Sprintf("rule %q holds %d flows, and the %d still free in the budget of %d are reserved for other rules (%d each)",
			r.RuleID, r.RuleFlows, r.Total-r.InUse, r.Total, r.Reserve)
	}
	return "not refused"
}
