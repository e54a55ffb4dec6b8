package daemon

import (
	"reflect"
	"slices"

	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/policy"
)

// commitUsers takes away before it gives: a user is retired while their limits
// still hold, and has limits before they can log in.
func (d *Daemon) commitUsers(old, next *config.State) {
	type peerID struct{ tunnel, key string }
	oldPeers, nextPeers := map[peerID]policy.Peer{}, map[peerID]bool{}
	for _, peer := range next.Bindings {
		nextPeers[peerID{peer.Tunnel, peer.Key}] = true
	}
	for _, peer := range old.Bindings {
		id := peerID{peer.Tunnel, peer.Key}
		if oldPeers[id] = peer; !nextPeers[id] {
			d.admission.RemovePeer(peer.Tunnel, peer.Key)
		}
	}
	for name := range old.Users {
		if _, stays := next.Users[name]; !stays {
			d.admission.RemoveUser(name)
		}
	}

	if !reflect.DeepEqual(old.Tree, next.Tree) {
		if err := d.tree.Configure(next.Tree); err != nil {
			d.log.Error("the bandwidth tree refused limits that had been checked: " + err.Error())
		}
	}

	for name := range next.Users {
		user := admitted(next, name)
		if _, existed := old.Users[name]; !existed || !reflect.DeepEqual(user, admitted(old, name)) {
			user.Counter = d.tree.User(name)
			d.admission.SetUser(user)
		}
	}
	for _, peer := range next.Bindings {
		if was := oldPeers[peerID{peer.Tunnel, peer.Key}]; was.User != peer.User || !slices.Equal(was.Prefixes, peer.Prefixes) {
			d.admission.SetPeer(peer)
		}
	}
}

func admitted(s *config.State, name string) policy.User {
	user := s.Users[name]
	return policy.User{
		Name: name, Password: string(user.Password), Groups: s.Ancestry(user.Group),
		Expires: user.Expires.Time, MaxFlows: user.MaxFlows, MaxSources: user.MaxSources,
	}
}
