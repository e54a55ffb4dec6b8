package meter

import (
	"fmt"
	"strings"
)

// Priority weights a user's or group's share against its siblings: high, normal
// and low get 16:4:1. The zero value inherits the parent's, which at the root
// is normal.
type Priority uint8

// The priorities.
const (
	PriorityInherit Priority = iota
	PriorityLow
	PriorityNormal
	PriorityHigh
)

// String returns "high", "normal" or "low", or "" for PriorityInherit.
func (p Priority) String() string {
	switch p {
	case PriorityLow:
		return "low"
	case PriorityNormal:
		return "normal"
	case PriorityHigh:
		return "high"
	default:
		return ""
	}
}

// MarshalText returns p.String().
func (p Priority) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads what String writes, in any case.
func (p *Priority) UnmarshalText(text []byte) error {
	for candidate := PriorityInherit; candidate <= PriorityHigh; candidate++ {
		if strings.EqualFold(strings.TrimSpace(string(text)), candidate.String()) {
			*p = candidate
			return nil
		}
	}
	return fmt.Errorf(`%.40q is not a priority: use "high", "normal" or "low"`, text)
}

// stride is the virtual time that one byte costs: the inverse of the weight.
func (p Priority) stride() int64 {
	switch p {
	case PriorityHigh:
		return 1
	case PriorityLow:
		return 16
	default:
		return 4
	}
}
