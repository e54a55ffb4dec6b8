package tunnel

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.zx2c4.com/wireguard/device"
)

const (
	searchEvery   = 2 * time.Second
	searchTimeout = 10 * time.Second
)

// searchLocked resolves the Endpoint of each peer that is new or silent.
func (t *Tunnel) searchLocked(ctx context.Context) {
	table := t.peers.Load()
	if !table.callsUp {
		return
	}
	for _, p := range table.list {
		endpoint := p.config.Endpoint
		due := p.searched.IsZero() || p.silence() >= probeAfter && time.Since(p.searched) >= searchEvery
		if endpoint.IsZero() || p.searching || !due {
			continue
		}
		p.searching = true
		t.workers.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, searchTimeout)
			defer cancel()
			addrs, err := t.options.Resolver.LookupNetIP(ctx, "ip", endpoint.Host)
			t.mu.Lock()
			defer t.mu.Unlock()
			p.searching = false
			if p.config.Endpoint == endpoint && t.peers.Load().byID[p.id] == p {
				t.foundLocked(p, addrs, err)
			}
		})
	}
}

// foundLocked points the peer at one of its addresses. One that stays silent for
// two searches gives way to the next, which may be of the other family.
func (t *Tunnel) foundLocked(p *peer, addrs []netip.Addr, err error) {
	p.searched, p.problem = time.Now(), err
	if err != nil {
		return // the last good address stays in use
	}
	for i := range addrs {
		addrs[i] = addrs[i].Unmap()
	}
	// Resolvers shuffle their answers, so only a sorted list has a "next".
	slices.SortFunc(addrs, netip.Addr.Compare)
	at := slices.Index(addrs, p.address.Addr())
	if p.searches++; at < 0 || p.searches > 2 {
		at, p.searches = (at+1)%len(addrs), 1
	}
	former := p.address
	p.address = netip.AddrPortFrom(addrs[at], p.config.Endpoint.Port)
	// Setting even the same address forgets where the peer roamed to, and the
	// local address that it was reached from.
	t.report(t.device.IpcSet(fmt.Sprintf("public_key=%x\nendpoint=%s\n", p.config.PublicKey[:], p.address)))
	if wg := t.device.LookupPeer(device.NoisePublicKey(p.config.PublicKey)); wg != nil && p.address != former {
		wg.ExpireCurrentKeypairs() // lets the handshake go out now, not in 5 s
		t.probe(p)
	}
}
