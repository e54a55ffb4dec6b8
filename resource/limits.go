package resource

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
