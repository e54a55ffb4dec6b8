package daemon

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/resource"
)

// What each takes of resident memory, with the garbage of a change.
const (
	memoryPerPeer    = 96 << 10
	memoryPerEntity  = 8 << 10 // a user, a group or a rule
	memoryPerRoute   = 2 << 10
	memoryPerPattern = 1 << 10
)

// programBytes is resident but not counted by the runtime: the binary's own pages, and SQLite's.
const programBytes = 32 << 20

// memoryLimit leaves room for what the flow budget does not count. Without it, the
// collector of a large hub would never rest.
func memoryLimit(limits resource.Limits, s *config.State) int64 {
	limit := limits.MemoryLimit() - programBytes + int64(len(s.Users)+len(s.Groups)+len(s.Rules))*memoryPerEntity
	for _, route := range s.Routes {
		limit += memoryPerRoute + int64(len(route.To))*memoryPerPattern
	}
	for _, t := range s.Tunnels {
		limit += int64(len(t.WireGuard.Peers)) * memoryPerPeer
	}
	return limit
}

// limitMemory sets the runtime's soft limit for the running state. The caller holds d.changing.
func (d *Daemon) limitMemory() {
	if d.limitsMemory {
		debug.SetMemoryLimit(memoryLimit(d.limits, d.running.Load().state))
	}
}

const (
	trimEvery = time.Second
	// The daemon is quiet when it allocates less than quietBytes between looks.
	quietBytes = 256 << 10
	// A trim is worth its two collections once memory has grown by trimGrowth, or
	// half of at least trimFlows flows have ended.
	trimGrowth = 8 << 20
	trimFlows  = 64
	// Steady traffic allocates nothing either, and would refill the pools at once.
	trimRest = 20 * time.Second
)

// trimMemory gives memory back to the system when a burst of work has ended. Go
// collects only as it allocates, so a quiet process would keep its peak for
// minutes.
func (d *Daemon) trimMemory(ctx context.Context) {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	look := func() (allocated, held uint64) {
		metrics.Read(samples)
		return samples[0].Value.Uint64(), samples[1].Value.Uint64() - samples[2].Value.Uint64()
	}
	lastAllocated, trimmed := look()
	mostFlows, rested := 0, time.Now()
	ticker := time.NewTicker(trimEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		allocated, held := look()
		flows := d.tcp.InUse() + d.udp.InUse()
		mostFlows = max(mostFlows, flows)
		if allocated-lastAllocated < quietBytes && time.Now().After(rested) && (held > trimmed+trimGrowth || mostFlows >= trimFlows && flows <= mostFlows/2) {
			runtime.GC() // pooled buffers outlive one collection
			debug.FreeOSMemory()
			allocated, trimmed = look()
			mostFlows, rested = flows, time.Now().Add(trimRest)
		}
		lastAllocated = allocated
	}
}
