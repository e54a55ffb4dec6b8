package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/internal/statedir"
	"github.com/wgft/wgft/internal/termtext"
	"github.com/wgft/wgft/meter"
)

func statusCommand() *cobra.Command {
	var wait time.Duration
	cmd := jsonFlag(&cobra.Command{
		Use:     "status",
		Short:   "Show tunnels, rules, pools and users",
		Example: "  wgft agent wg0.conf & wgft status --wait 30s",
		Args:    takes(),
		RunE: run(func(cmd *cobra.Command, _ []string) error {
			read := readStatus
			if wait > 0 {
				ctx, cancel := context.WithTimeout(cmd.Context(), wait)
				defer cancel()
				cmd.SetContext(ctx)
				read = awaitReady
			}
			status, err := read(cmd)
			if err != nil {
				return err
			}
			return show(cmd, status, printStatus)
		}),
	})
	cmd.Flags().DurationVar(&wait, "wait", 0, "wait this long for every tunnel to be up and every rule to accept")
	return cmd
}

func readStatus(cmd *cobra.Command) (admin.Status, error) {
	client, err := connect(cmd)
	if err != nil {
		return admin.Status{}, err
	}
	return client.Status(cmd.Context())
}

func awaitReady(cmd *cobra.Command) (admin.Status, error) {
	var last error
	for {
		status, err := readStatus(cmd)
		if unready := status.Unready(); err == nil && len(unready) > 0 {
			err = errors.New(strings.Join(unready, "; "))
		}
		if err == nil || errors.Is(err, statedir.ErrSeveral) {
			return status, err
		}
		if cmd.Context().Err() == nil || last == nil { // a call cut short says nothing new
			last = err
		}
		select {
		case <-cmd.Context().Done():
			return status, fmt.Errorf("not ready in time: %w", last)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func printStatus(w io.Writer, s admin.Status) {
	fmt.Fprintf(w, "wgft %s, pid %d, running for %s\n", s.Version, s.PID, age(s.Started))
	printRole(w, s)
	if s.AltSpeed.On {
		fmt.Fprintf(w, "alt speed is on, switched by %s\n", s.AltSpeed.By)
	}
	if s.StoreError != "" {
		fmt.Fprintf(w, "usage is waiting in memory: %s\n", termtext.Escape(s.StoreError))
	}
	for _, section := range []func(io.Writer, admin.Status){printTunnels, printRules, printPools, printTree} {
		section(w, s)
	}
}

func printRole(w io.Writer, s admin.Status) {
	if hub := s.Hub; hub != nil {
		connected := 0
		for _, agent := range hub.Agents {
			if agent.Connected {
				connected++
			}
		}
		say(w, "vpsd at %s, with %d peers; %d of its %d agents are connected", cmp.Or(hub.Endpoint, "no endpoint"), hub.Peers, connected, len(hub.Agents))
	}
	if agent := s.Joined; agent != nil {
		say(w, "agent %s of the vpsd at %s, with the addresses %s", agent.Name, agent.Endpoint, joined(agent.Addresses))
		if agent.Error != "" {
			say(w, "out of touch with vpsd: %s", agent.Error)
		}
		for name, why := range byName(agent.Declined) {
			say(w, "not serving vpsd's rule %s: %s", name, why)
		}
	}
	for name, active := range byName(s.Failover) {
		say(w, "outbound %s uses %s", name, active)
	}
	for name, addrs := range byName(s.Egress) {
		if len(addrs) > 0 && (s.Role == string(config.VPSD) || name != config.Direct) {
			say(w, "egress of %s: %s", name, joined(addrs))
		}
	}
}

func withCause(state, cause string) string {
	if cause == "" {
		return state
	}
	return state + ": " + cause
}

func printTunnels(w io.Writer, s admin.Status) {
	if len(s.Tunnels) == 0 {
		return
	}
	fmt.Fprintln(w)
	t := newTable(w, "TUNNEL", "ENDPOINT", "HANDSHAKE", "SENT", "RECEIVED", "STATE")
	for name, tunnel := range byName(s.Tunnels) {
		var latest admin.Peer
		var sent, received uint64
		for i, peer := range tunnel.Peers {
			if i == 0 || peer.LastHandshake.After(latest.LastHandshake) {
				latest = peer
			}
			sent, received = sent+peer.Sent, received+peer.Received
		}
		endpoint, handshake := latest.Endpoint, "never"
		if len(tunnel.Peers) > 1 {
			endpoint = fmt.Sprint(len(tunnel.Peers), " peers")
		}
		if !latest.LastHandshake.IsZero() {
			handshake = age(latest.LastHandshake) + " ago"
		}
		t.row(name, endpoint, handshake, size(sent), size(received), withCause(tunnel.State, tunnel.Error))
	}
	t.end()
}

func printRules(w io.Writer, s admin.Status) {
	fmt.Fprintln(w)
	t := newTable(w, "RULE", "TYPE", "LISTEN", "VIA", "FLOWS", "REFUSALS", "STATE")
	for name, rule := range byName(s.Rules) {
		var refusals []string
		for reason, count := range byName(rule.Refusals) {
			refusals = append(refusals, fmt.Sprint(count, " ", reason))
		}
		if rule.On != "" {
			rule.Listen = strings.TrimSpace(rule.Listen + " on " + rule.On)
		}
		if rule.Agent != "" {
			rule.Via = "agent " + rule.Agent
		}
		t.row(name, rule.Type, rule.Listen, rule.Via, rule.Flows, strings.Join(refusals, ", "), withCause(rule.State, rule.Error))
	}
	t.end()
}

func printPools(w io.Writer, s admin.Status) {
	fmt.Fprintln(w)
	t := newTable(w, "POOL", "IN USE", "TOTAL", "RULE CAP", "RESERVE")
	for name, pool := range byName(s.Pools) {
		t.row(name, pool.InUse, pool.Total, pool.RuleCap, pool.Reserve)
	}
	t.end()
}

func printTree(w io.Writer, s admin.Status) {
	fmt.Fprintln(w)
	t := newTable(w, "WHO", "UP", "DOWN", "UP NOW", "DOWN NOW", "LIMIT", "QUOTA", "QUEUED", "PAUSED")
	row := func(name string, n admin.Node) {
		var limits []string
		for i, limit := range []uint64{n.RateLimit, n.UpLimit, n.DownLimit} {
			if limit > 0 {
				limits = append(limits, []string{"", "up ", "down "}[i]+meter.Rate(limit).String())
			}
		}
		if n.AtLimit {
			limits = append(limits, "reached")
		}
		quota := ""
		if n.Quota != nil {
			quota = size(n.Quota.Used) + " of " + size(n.Quota.Limit)
		}
		t.row(name, size(n.Up), size(n.Down), speed(n.UpSpeed), speed(n.DownSpeed), strings.Join(limits, ", "), quota, n.Queued, n.Paused)
	}
	row("everyone", s.Bandwidth)
	for name, node := range byName(s.Groups) {
		row("group "+name, node)
	}
	for name, node := range byName(s.Users) {
		row("user "+name, node)
	}
	t.end()
}
