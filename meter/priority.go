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

// ParsePriority reads "high", "normal" or "low"; the empty string inherits.
func ParsePriority(s string) (Priority, error) {
	for p := PriorityInherit; p <= PriorityHigh; p++ {
		if strings.EqualFold(strings.TrimSpace(s), p.String()) {
			return p, nil
		}
	}
	return 0, fmt.Errorf(`%.40q is not a priority: use "high", "normal" or "low"`, s)
}

// String returns the form that ParsePriority reads.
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

// UnmarshalText reads text with ParsePriority.
func (p *Priority) UnmarshalText(text []byte) error {
	parsed, err := ParsePriority(string(text))
	if err == nil {
		*p = parsed
	}
	return err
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
