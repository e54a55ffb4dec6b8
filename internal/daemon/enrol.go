package daemon

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/internal/control"
	"github.com/wgft/wgft/tunnel"
)

// hubCalls is the daemon as the control server sees it.
type hubCalls struct{ *Daemon }

func (d hubCalls) AgentAt(from netip.Addr) (control.Account, bool) {
	hub := d.running.Load().state.Hub
	if hub == nil {
		return control.Account{}, false
	}
	account, ok := hub.Agents[hub.AgentNames[from]]
	return account, ok
}

func (d hubCalls) MayEnrol(from netip.Addr) bool {
	_, holder := d.running.Load().enrolling(from)
	return holder.Kind != ""
}

// enrolling returns the key that calls from an address of the enrolment network, and whose it is.
func (r *running) enrolling(from netip.Addr) (key tunnel.PublicKey, holder config.Holder) {
	if hub := r.state.Hub; hub != nil {
		if key, ok := hub.Enrolling[from]; ok {
			return key, hub.Holders[key]
		}
	}
	return key, holder
}

// Enrol adds the peer and spends the invite in one transaction.
func (d hubCalls) Enrol(from netip.Addr, e control.Enrolment) (control.Membership, error) {
	// One that has joined, and did not hear or is looking for a node, needs no store.
	if membership, joined := d.running.Load().membershipOf(e); joined {
		return membership, nil
	}
	var name string
	_, after, err := d.edit(context.Background(), func(now *running, edit *storeEdit) (err error) {
		if _, joined := now.membershipOf(e); joined {
			return nil
		}
		_, caller := now.enrolling(from)
		if caller.Kind == "" {
			return control.Refusef("the invite has just been removed; ask for a new one")
		}
		if caller.Kind != config.KindInvite {
			return control.Refusef("only an invite's key may enrol a new agent")
		}
		name, err = edit.enrol(now.state, caller.Name, e)
		return err
	})
	if _, invalid := errors.AsType[*config.Error](err); invalid {
		d.log.Warn("cannot enrol an agent: " + err.Error())
		return control.Membership{}, control.Refusef("vpsd cannot take the agent; its log says why")
	} else if _, refused := errors.AsType[*control.Refusal](err); refused {
		return control.Membership{}, err
	} else if err != nil {
		if _, logged := errors.AsType[*admin.Error](err); !logged { // an outage is, once, and agents retry
			d.log.Warn("cannot enrol an agent yet: " + err.Error())
		}
		return control.Membership{}, errors.New("it cannot write to its store just now; its log says why")
	}
	if peer := after.state.Peers[name]; name != "" {
		d.log.Info(fmt.Sprintf("agent %q joined with invite %q, as user %q, at %v", name, peer.Invite, peer.User, peer.Addresses))
	}
	membership, _ := after.membershipOf(e)
	return membership, nil
}

func (r *running) membershipOf(e control.Enrolment) (_ control.Membership, joined bool) {
	if r.state.Hub == nil {
		return control.Membership{}, false
	}
	holder := r.state.Hub.Holders[e.PublicKey]
	account := r.agents()[holder.Name]
	return account.Orders.Membership, holder.Kind == config.KindPeer && control.SameHash(account.TokenHash, e.TokenHash)
}

func (e *storeEdit) enrol(state *config.State, inviteName string, agent control.Enrolment) (name string, err error) {
	invite, now := state.Invites[inviteName], time.Now().UTC()
	const remedy = "ask for a new one"
	switch is, since := invite.State(now); is {
	case config.InviteUsed:
		return "", control.Refusef("this invite was already used, at %s, and is good for one agent only; %s", since.Format(time.RFC3339), remedy)
	case config.InviteExpired:
		return "", control.Refusef("this invite expired at %s; %s", since.Format(time.RFC3339), remedy)
	case config.InviteRevoked:
		return "", control.Refusef("this invite was revoked at %s; %s", since.Format(time.RFC3339), remedy)
	}
	if _, taken := state.Hub.Holders[agent.PublicKey]; taken || isClaimed(state, agent.PublicKey) {
		return "", control.Refusef("the agent's key is already in use on this vpsd; join from a new state directory")
	}
	if _, exists := state.Users[invite.User]; !exists {
		return "", control.Refusef("the invite's user no longer exists; %s", remedy)
	}
	if name = agentName(state, inviteName, agent.PublicKey); name == "" {
		return "", control.Refusef("another peer has taken the invite's name; %s", remedy)
	}
	peer := config.Peer{
		User: invite.User, PublicKey: agent.PublicKey, TokenHash: config.Secret(agent.TokenHash), Invite: inviteName, ForgetAfter: invite.ForgetAfter,
	}
	if peer.Addresses, err = allocate(state); err != nil {
		return "", control.Refusef("vpsd has no room: %v", err)
	}
	if !invite.Reusable {
		invite.Used.Time = now.Truncate(time.Second)
		err = e.write(config.KindInvite, inviteName, config.SettingsOf(invite))
	}
	return name, cmp.Or(err, e.write(config.KindPeer, name, config.SettingsOf(peer)))
}

func isClaimed(state *config.State, key tunnel.PublicKey) bool {
	for _, user := range state.Users {
		if slices.Contains(user.PublicKeys, key) {
			return true
		}
	}
	return false
}

// agentName is the invite's own, with the start of the agent's key after that of
// a reusable one. It is "" if that is taken.
func agentName(state *config.State, invite string, key tunnel.PublicKey) string {
	names := []string{invite}
	if state.Invites[invite].Reusable {
		names = []string{invite + "-" + hex.EncodeToString(key[:3]), invite + "-" + hex.EncodeToString(key[:12])}
	}
	for _, name := range names {
		if _, taken := state.Peers[name]; !taken && (name == invite || !isPromised(state, name)) {
			return name
		}
	}
	return ""
}

func (d hubCalls) Left(from netip.Addr) { d.resetInviteKeys([]netip.Addr{from}) }

// resetInviteKeys removes keys from the device and adds them again. WireGuard
// then forgets the time of their last handshake, which would make it take the
// next holder, if that one's clock is behind, for a replay.
func (d *Daemon) resetInviteKeys(callers []netip.Addr) {
	d.changing.Lock()
	defer d.changing.Unlock()
	now, reset := d.running.Load(), map[tunnel.PublicKey]bool{}
	for _, from := range callers {
		if key, holder := now.enrolling(from); holder.Kind == config.KindInvite && !d.control.Calling(from) {
			reset[key] = true
		}
	}
	if len(reset) == 0 {
		return
	}
	whole := now.state.Tunnels[now.state.Hub.Tunnel].WireGuard
	less := whole
	less.Peers = slices.DeleteFunc(slices.Clone(whole.Peers), func(p tunnel.Peer) bool { return reset[p.PublicKey] })
	for _, step := range []tunnel.Config{less, whole} {
		if change, err := now.hub().Prepare(step); err == nil { // only a new port or mark can fail
			change.Commit()
		}
	}
}
