package resource

// The costs cover a flow whose readers have stopped, with its own small socket
// buffers full. The benchmark's rows full and crowd hold them to that.
const (
	memoryBase       = 48 << 20
	memoryPerUDPFlow = 6 << 10
	memoryPerTCPFlow = 48 << 10

	buffersBase       = 32 << 20
	buffersPerTCPFlow = 16 << 10
)

// MemoryLimit returns the resident bytes within which full pools fit: a base, a
// cost for each flow of the budget, and BufferBytes. Derive the Go runtime's soft
// limit from it. It never looks at the host's memory.
func (l Limits) MemoryLimit() int64 {
	l = l.WithDefaults()
	return memoryBase + int64(l.UDPTotal)*memoryPerUDPFlow + int64(l.TCPTotal)*memoryPerTCPFlow + int64(l.BufferBytes())
}

// BufferBytes returns the budget from which TCP flows that drain their socket
// buffers are granted larger ones.
func (l Limits) BufferBytes() int {
	return buffersBase + l.WithDefaults().TCPTotal*buffersPerTCPFlow
}
