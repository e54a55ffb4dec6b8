package daemon

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/gaissmai/bart"

	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/policy"
	"github.com/wgft/wgft/relay"
)

type peerID struct{ tunnel, key string }

func sameBinding(a, b policy.Peer) bool {
	return a.Key == b.Key && a.Tunnel == b.Tunnel && a.User == b.User && slices.Equal(a.Prefixes, b.Prefixes)
}

// changedBindings drops what two lists start and end with alike, which after most changes is nearly all.
func changedBindings(old, next []policy.Peer) (_, _ []policy.Peer) {
	for len(old) > 0 && len(next) > 0 && sameBinding(old[0], next[0]) {
		old, next = old[1:], next[1:]
	}
	for len(old) > 0 && len(next) > 0 && sameBinding(old[len(old)-1], next[len(next)-1]) {
		old, next = old[:len(old)-1], next[:len(next)-1]
	}
	return old, next
}

func bindings(peers []policy.Peer) map[peerID]policy.Peer {
	byID := make(map[peerID]policy.Peer, len(peers))
	for _, peer := range peers {
		byID[peerID{peer.Tunnel, peer.Key}] = peer
	}
	return byID
}

// retireUsers takes away what next does not have. It comes first in a commit: a
// user is retired while their limits still hold, and a peer while its tunnel can
// still carry the resets of its flows.
func (d *Daemon) retireUsers(old, next *config.State) {
	var gone []policy.Peer
	before, after := changedBindings(old.Bindings, next.Bindings)
	stays := bindings(after)
	for _, peer := range before {
		if _, ok := stays[peerID{peer.Tunnel, peer.Key}]; !ok {
			gone = append(gone, peer)
		}
	}
	from, to := d.flowsOf(old, gone)
	for name := range old.Users {
		if _, stays := next.Users[name]; !stays {
			d.admission.RemoveUser(name)
		}
	}
	for _, peer := range gone {
		d.admission.RemovePeer(peer.Tunnel, peer.Key)
	}
	for _, flow := range to {
		flow.Kill()
	}
	d.awaitResets(append(from, to...))
}

// flowsOf returns the TCP flows that come from the peers, and those published through them.
func (d *Daemon) flowsOf(s *config.State, peers []policy.Peer) (from, to []*relay.Flow) {
	if len(peers) == 0 {
		return nil, nil
	}
	addresses := map[string]*bart.Lite{}
	for _, peer := range peers {
		if addresses[peer.Tunnel] == nil {
			addresses[peer.Tunnel] = new(bart.Lite)
		}
		for _, prefix := range peer.Prefixes {
			addresses[peer.Tunnel].Insert(prefix)
		}
	}
	has := func(tunnel string, addr netip.Addr) bool {
		return addresses[tunnel] != nil && addresses[tunnel].Contains(addr)
	}
	for _, flow := range d.path.Flows() {
		status := flow.Status()
		switch rule := s.Rules[status.Rule]; {
		case status.Proto != policy.TCP:
		case has(rule.On, status.Src.Addr()):
			from = append(from, flow)
		case rule.Type == config.Publish && has(rule.Via, status.Dst.Addr):
			to = append(to, flow)
		}
	}
	return from, to
}

// awaitResets gives ended flows a moment to tell their peers, who would otherwise wait for their own timeouts.
func (d *Daemon) awaitResets(flows []*relay.Flow) {
	const patience, toLeave = 300 * time.Millisecond, 50 * time.Millisecond
	if len(flows) == 0 {
		return
	}
	deadline := time.Now().Add(patience)
	for _, flow := range flows {
		for id := flow.Status().ID; d.path.Flow(id) != nil && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
	}
	time.Sleep(toLeave)
}

// commitUsers gives each user limits before they can log in.
func (d *Daemon) commitUsers(old, next *config.State) {
	d.checkTree(d.tree.Configure(next.TreeWithUsers()))
	regrouped := !maps.EqualFunc(old.Groups, next.Groups, func(a, b config.Group) bool { return a.Parent == b.Parent })
	for name, now := range next.Users {
		if was, existed := old.Users[name]; !existed || regrouped || !sameAdmission(was, now) {
			d.admit(next, name)
		}
	}
	before, after := changedBindings(old.Bindings, next.Bindings)
	oldPeers := bindings(before)
	for _, peer := range after {
		if !sameBinding(oldPeers[peerID{peer.Tunnel, peer.Key}], peer) {
			d.admission.SetPeer(peer)
		}
	}
}

// commitUser is retireUsers and commitUsers where only one user differs.
func (d *Daemon) commitUser(next *config.State, name string) {
	if user, exists := next.Users[name]; exists {
		d.checkTree(d.tree.ConfigureUser(name, new(user.Limits())))
		d.admit(next, name)
	} else {
		d.admission.RemoveUser(name)
		d.checkTree(d.tree.ConfigureUser(name, nil))
	}
}

func (d *Daemon) checkTree(err error) {
	if err != nil {
		d.log.Error("the bandwidth tree refused limits that had been checked: " + err.Error())
	}
}

// sameAdmission compares the settings that admit reads.
func sameAdmission(a, b config.User) bool {
	return a.Password == b.Password && a.Login == b.Login && a.Group == b.Group && a.Expires.Time.Equal(b.Expires.Time) &&
		a.MaxFlows == b.MaxFlows && a.MaxSources == b.MaxSources
}

func (d *Daemon) admit(s *config.State, name string) {
	user := s.Users[name]
	d.admission.SetUser(policy.User{
		Name: name, Login: string(user.Login), Password: string(user.Password), Groups: s.Ancestry(user.Group), Counter: d.tree.User(name),
		Expires: user.Expires.Time, MaxFlows: user.MaxFlows, MaxSources: user.MaxSources,
	})
}
