package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/wgft/wgft/resource"
)

// crowders is the number of TCP rules that take all they can get, beside the quiet one.
const crowders = 4

// crowdDoor is the port of one of them. The quiet TCP rule and the crowding UDP rule have the bed's door.
func (b *bed) crowdDoor(n int) netip.AddrPort {
	return netip.AddrPortFrom(b.door.Addr(), b.door.Port()+uint16(n))
}

func crowdConfig(b *bed, budget int) string {
	config := fmt.Sprintf("[limits]\ntcp_flows = %d\nudp_flows = %[1]d\n", budget) + b.forwardRule("quiet", "tcp", b.door, "") +
		b.forwardRule("udp", "udp", b.door, "") + b.forwardRule("quiet-udp", "udp", b.crowdDoor(1), "")
	for n := 1; n <= crowders; n++ {
		config += b.forwardRule(fmt.Sprint("crowd", n), "tcp", b.crowdDoor(n), "")
	}
	return config
}

// A crowding is what one budget cost.
type crowding struct{ kibEach, microsEach, percentOfLimit float64 }

// crowdedPools yields memory and CPU time for each flow with a budget of 8,000 over
// those with 800, the higher percentage of the memory limit, and the four figures.
func crowdedPools(b *bed) ([]float64, error) {
	if err := b.shrinkTCPBuffers(16 * kib); err != nil {
		return nil, err
	}
	small, err := b.crowd(800)
	if err != nil {
		return nil, err
	}
	large, err := b.crowd(8000)
	return []float64{
		large.kibEach / small.kibEach, large.microsEach / small.microsEach, max(small.percentOfLimit, large.percentOfLimit),
		small.kibEach, large.kibEach, small.microsEach, large.microsEach,
	}, err
}

// crowd restarts the agent with a budget, lets every rule but the quiet ones hold
// all that it can in flows that nobody reads, and fails unless the quiet ones work.
func (b *bed) crowd(budget int) (c crowding, err error) {
	b.wgft.Kill()
	if err := errors.Join(b.writeWgftConfig(crowdConfig(b, budget)), b.wgft.Again("agent", "wgft.toml")); err != nil {
		return c, err
	}
	b.measured = b.wgft.Process
	if _, err := b.wgft.Run("status", "--wait", patience.String()); err != nil {
		return c, err
	}
	idle, err := b.measured.Usage()
	if err != nil {
		return c, err
	}
	var flows []flow
	defer func() { resetAll(flows) }()
	for n, share := 1, budget/2; n <= crowders; n, share = n+1, budget/2/crowders {
		more, err := b.openFlows(b.crowdDoor(n), share)
		if flows = append(flows, more...); err != nil {
			return c, err
		}
	}
	opened, err := b.measured.Usage()
	if err = errors.Join(err, stall(flows)); err != nil {
		return c, err
	}
	server, err := b.destination.ListenUDP(b.target)
	if err != nil {
		return c, err
	}
	defer server.Close()
	if err := errors.Join(b.floodUDPFlows(server, budget/2), b.awaitPools(len(flows), budget/2)); err != nil {
		return c, err
	}
	if err := b.quietRulesWork(server); err != nil {
		return c, fmt.Errorf("a quiet rule, with a budget of %d: %w", budget, err)
	}
	full, err := b.measured.Usage()
	each := float64(len(flows))
	return crowding{
		kibEach:        float64(full.PeakRSS-idle.RSS) / kib / each,
		microsEach:     float64((opened.CPU - idle.CPU).Microseconds()) / each,
		percentOfLimit: 100 * float64(full.PeakRSS) / float64(resource.Limits{TCPTotal: budget, UDPTotal: budget}.MemoryLimit()),
	}, err
}

func (b *bed) quietRulesWork(server *net.UDPConn) error {
	client, err := b.origin.ListenUDP(netip.AddrPortFrom(netip.IPv4Unspecified(), 0))
	if err != nil {
		return err
	}
	if err := drain(server, time.Second); err != nil { // of the crowd's datagrams
		return err
	}
	if _, err := greet(client, server, b.crowdDoor(1)); err != nil {
		return err
	}
	f, err := b.openFlow(b.door)
	if err != nil {
		return err
	}
	defer f.close()
	go func() { _, _ = f.server.Write(block) }() // a failure shows in the read
	if err := f.client.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	_, err = io.CopyN(io.Discard, f.client, int64(len(block)))
	return err
}
