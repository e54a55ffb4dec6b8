package resource

import "fmt"

// The defaults of Limits, and the range in which an operator may set them.
const (
	DefaultUDPTotal = 8192
	DefaultTCPTotal = 2048
	TotalMin        = 16
	TotalMax        = 65535
)

// Limits holds the flow budget of each protocol. A zero field means the
// default, never "no limit", so a hand-built value cannot drop the guard.
type Limits struct {
	UDPTotal int
	TCPTotal int
}

// WithDefaults returns l with each zero field set to its default.
func (l Limits) WithDefaults() Limits {
	if l.UDPTotal == 0 {
		l.UDPTotal = DefaultUDPTotal
	}
	if l.TCPTotal == 0 {
		l.TCPTotal = DefaultTCPTotal
	}
	return l
}

// Validate reports a field that is neither zero nor in TotalMin..TotalMax.
func (l Limits) Validate() error {
	l = l.WithDefaults()
	if err := checkTotal("TCP", l.TCPTotal); err != nil {
		return err
	}
	return checkTotal("UDP", l.UDPTotal)
}

func checkTotal(proto string, total int) error {
	if total < TotalMin || total > TotalMax {
		return fmt.Errorf("a budget of %d %s flows is out of range: use %d to %d", total, proto, TotalMin, TotalMax)
	}
	return nil
}
