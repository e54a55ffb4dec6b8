package daemon

import (
	"fmt"
	"net/netip"
	"reflect"

	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/relay"
)

// outboundsAfter keeps each outbound that has not changed, and so its UDP sockets
// and a failover's choice.
func (d *Daemon) outboundsAfter(old, next *running) map[string]*relay.Outbound {
	outbounds := map[string]*relay.Outbound{config.Direct: old.outbounds[config.Direct]}
	if outbounds[config.Direct] == nil {
		outbounds[config.Direct] = relay.Direct()
	}
	for name, live := range next.tunnels {
		if outbounds[name] = old.outbounds[name]; old.tunnels[name] != live {
			outbounds[name] = relay.Through(live.Tunnel)
		}
	}
	var build func(name string) *relay.Outbound
	build = func(name string) *relay.Outbound {
		if outbounds[name] != nil {
			return outbounds[name]
		}
		want := next.state.Outbounds[name]
		same := reflect.DeepEqual(old.state.Outbounds[name], want)
		var uses []relay.Member
		for _, used := range want.Uses() {
			uses = append(uses, relay.Member{Name: used, Outbound: build(used)})
			same = same && outbounds[used] == old.outbounds[used]
		}
		if outbounds[name] = old.outbounds[name]; !same {
			outbounds[name] = d.newOutbound(name, want, uses)
		}
		return outbounds[name]
	}
	for name := range next.state.Outbounds {
		build(name)
	}
	return outbounds
}

func (d *Daemon) newOutbound(name string, want config.Outbound, uses []relay.Member) *relay.Outbound {
	switch {
	case want.IsProxy():
		proxy := relay.Proxy{Kind: want.Proxy.Kind, Server: want.Proxy.Server, Username: string(want.Username), Password: string(want.Password)}
		return relay.Upstream(proxy, uses[0].Outbound)
	case len(uses) > 0:
		return relay.Failover(func(to string, why error) {
			if why != nil {
				d.log.Warn(fmt.Sprintf("outbound %s now uses %s in place of %v", name, to, why))
			} else {
				d.log.Info(fmt.Sprintf("outbound %s returns to %s", name, to))
			}
		}, uses...)
	}
	var addrs []netip.Addr
	for _, source := range want.Source {
		addrs = append(addrs, source.Addr)
	}
	return relay.Direct(addrs...)
}

// closeOutboundsUnless closes those of r that are not among kept.
func (r *running) closeOutboundsUnless(kept map[string]*relay.Outbound) {
	for name, outbound := range r.outbounds {
		if kept[name] != outbound {
			outbound.Close()
		}
	}
}
