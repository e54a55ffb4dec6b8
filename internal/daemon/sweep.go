package daemon

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/internal/control"
	"github.com/wgft/wgft/tunnel"
)

const (
	sweepEvery = 2 * time.Second
	// keepClosedInvites is how long vpsd can tell an invite's holder why it is closed.
	keepClosedInvites = 7 * 24 * time.Hour
)

// A sweeper does what only the passing of time calls for on a vpsd.
type sweeper struct {
	*Daemon
	received map[tunnel.PublicKey]uint64 // from each key of an invite, at the last sweep
	noticed  map[string]time.Time        // from when each ephemeral agent's silence counts, by its token's hash
	failure  string                      // the last one logged
}

func (s *sweeper) sweep(ctx context.Context, at time.Time) {
	now := s.running.Load()
	if now.hub() == nil {
		return
	}
	s.resetAbandonedKeys(now)
	silent := s.silentAgents(now, at)
	isStale := func(invite config.Invite) bool {
		is, since := invite.State(at)
		return is != config.InviteOpen && at.Sub(since) >= keepClosedInvites
	}
	due := len(silent) > 0
	for _, invite := range now.state.Invites {
		due = due || isStale(invite)
	}
	if !due || loaded(&s.fleet.failure) != nil {
		return
	}
	_, _, err := s.edit(ctx, func(now *running, edit *storeEdit) error {
		edit.drop(config.KindPeer, func(name string) bool { return silent[name] != "" && silent[name] == now.agents()[name].TokenHash })
		edit.drop(config.KindInvite, func(name string) bool { return isStale(now.state.Invites[name]) })
		return nil
	})
	if err == nil {
		for name := range silent {
			s.log.Info(fmt.Sprintf("ephemeral agent %q has gone silent, and is forgotten", name))
		}
	} else if err.Error() != s.failure {
		s.log.Warn("cannot remove silent agents and old invites: " + err.Error())
	}
	s.failure = errorText(err)
}

// silentAgents returns the token's hash of each agent to forget, by name. Time
// in which vpsd was not running, or the agent may have been at another node, does
// not count against it.
func (s *sweeper) silentAgents(now *running, at time.Time) map[string]string {
	silent, noticed := map[string]string{}, map[string]time.Time{}
	for name, account := range now.agents() {
		if !account.Orders.Membership.Ephemeral {
			continue
		}
		since, heard := s.noticed[account.TokenHash], s.control.Report(account).Heard
		if heard.After(since) {
			since = heard
		}
		if since.IsZero() || s.mayBeElsewhere(account) {
			since = at
		}
		noticed[account.TokenHash] = since
		if at.Sub(since) >= time.Duration(now.state.Peers[name].ForgetAfter) {
			silent[name] = account.TokenHash
		}
	}
	s.noticed = noticed
	return silent
}

// resetAbandonedKeys finds the keys whose holder shook hands and never called.
func (s *sweeper) resetAbandonedKeys(now *running) {
	if len(now.state.Invites) == 0 {
		return
	}
	var abandoned []netip.Addr
	received := map[tunnel.PublicKey]uint64{}
	for _, peer := range now.hub().Status().Peers {
		if peer.Received > 0 && now.state.Hub.Holders[peer.PublicKey].Kind == config.KindInvite {
			if peer.Received == s.received[peer.PublicKey] {
				abandoned = append(abandoned, control.EnrolmentAddr(peer.PublicKey))
			} else {
				received[peer.PublicKey] = peer.Received
			}
		}
	}
	if s.received = received; len(abandoned) > 0 {
		s.resetInviteKeys(abandoned)
	}
}
