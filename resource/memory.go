package resource

const (
	memoryBase       = 32 << 20
	memoryPerUDPFlow = 12 << 10
	memoryPerTCPFlow = 44 << 10
)

// MemoryLimit returns the soft limit, in bytes, to give the Go runtime: a base
// plus a cost for each flow of the budget. It never looks at the host's memory.
func (l Limits) MemoryLimit() int64 {
	l = l.WithDefaults()
	return memoryBase + int64(l.UDPTotal)*memoryPerUDPFlow + int64(l.TCPTotal)*memoryPerTCPFlow
}
