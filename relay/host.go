package relay

import (
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/wgft/wgft/policy"
)

const hostAddressesFor = time.Second

// host tells the protected-address guard about this machine.
type host struct {
	mu        sync.Mutex
	addresses map[netip.Addr]bool
	listed    time.Time
}

// Owns keeps the last list if a new one cannot be had. With none at all, any
// address might be the machine's.
func (h *host) Owns(addr netip.Addr) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.listed) >= hostAddressesFor {
		h.listed = time.Now()
		if found, err := net.InterfaceAddrs(); err == nil {
			h.addresses = make(map[netip.Addr]bool, len(found))
			for _, network := range found {
				if prefix, err := netip.ParsePrefix(network.String()); err == nil {
					h.addresses[prefix.Addr()] = true
				}
			}
		}
	}
	return h.addresses == nil || h.addresses[addr]
}

// Publishes is false, as forwards and proxies are not open to the public.
func (*host) Publishes(policy.Proto, netip.AddrPort) bool { return false }
