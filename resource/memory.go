package resource

// The costs are the Go runtime's memory for a flow whose readers have stopped,
// with its own small socket buffers full.
const (
	memoryBase       = 48 << 20
	memoryPerUDPFlow = 6 << 10
	memoryPerTCPFlow = 48 << 10

	buffersBase       = 32 << 20
	buffersPerTCPFlow = 16 << 10
)

// MemoryLimit returns the soft limit, in bytes, to give the Go runtime: a base,
// a cost for each flow of the budget, and BufferBytes. It never looks at the
// host's memory.
func (l Limits) MemoryLimit() int64 {
	l = l.WithDefaults()
	return memoryBase + int64(l.UDPTotal)*memoryPerUDPFlow + int64(l.TCPTotal)*memoryPerTCPFlow + int64(l.BufferBytes())
}

// BufferBytes returns the budget from which TCP flows that drain their socket
// buffers are granted larger ones.
func (l Limits) BufferBytes() int {
	return buffersBase + l.WithDefaults().TCPTotal*buffersPerTCPFlow
}
