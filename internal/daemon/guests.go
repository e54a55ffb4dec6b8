package daemon

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/internal/suggest"
	"github.com/wgft/wgft/internal/textfile"
	"github.com/wgft/wgft/policy"
	"github.com/wgft/wgft/relay"
)

const (
	maxGuests = 1024
	// firstGuestWithin is how long a GuestsOnly daemon waits for the one that started it.
	firstGuestWithin = 30 * time.Second
)

// guests counts the "wgft exec" and "wgft stdio" that use the daemon.
type guests struct {
	mu      sync.Mutex
	count   int
	closed  bool
	dismiss func() // stops a GuestsOnly daemon
	// last stays open until the process ends, so that its guest can wait for that.
	last *admin.Link
}

// served returns next, or for a GuestsOnly daemon the same without its rules.
func (d *Daemon) served(next *running) *running {
	if !d.options.GuestsOnly {
		return next
	}
	return &running{state: new(config.State)}
}

// RunForGuests is Run for a daemon that binds no rule, and stops when its last guest has left.
func RunForGuests(ctx context.Context, options Options) error {
	ctx, dismiss := context.WithCancel(ctx)
	defer dismiss()
	started := options.Started
	options.GuestsOnly, options.Started = true, func(d *Daemon) {
		d.guests.mu.Lock()
		d.guests.dismiss = dismiss
		if d.guests.closed { // one came and went already
			dismiss()
		}
		d.guests.mu.Unlock()
		time.AfterFunc(firstGuestWithin, func() { d.guests.closeIfEmpty(nil) })
		started(d)
	}
	return Run(ctx, options)
}

// closeIfEmpty reports whether it did, and has then kept link.
func (g *guests) closeIfEmpty(link *admin.Link) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.count > 0 || g.closed {
		return false
	}
	if g.closed, g.last = true, link; g.dismiss != nil {
		g.dismiss()
	}
	return true
}

var errStopping = admin.Errorf(http.StatusServiceUnavailable, "the daemon is stopping")

func (g *guests) enter() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.closed:
		return errStopping
	case g.count == maxGuests:
		return admin.Errorf(http.StatusTooManyRequests, "the daemon already serves %d of exec and stdio, which is its limit", maxGuests)
	}
	g.count++
	return nil
}

func (d *Daemon) seeOut(link *admin.Link) {
	d.guests.mu.Lock()
	d.guests.count--
	d.guests.mu.Unlock()
	if kept := d.options.GuestsOnly && d.guests.closeIfEmpty(link); !kept && link != nil {
		link.Close()
	}
}

// Admit takes a guest, whose flows then meet the same policy and bills as any rule's.
func (d *Daemon) Admit(request admin.GuestRequest) (serve func(*admin.Link), err error) {
	if d.isStopping() {
		return nil, errStopping
	}
	if err := d.guests.enter(); err != nil {
		return nil, err
	}
	visit, err := d.planVisit(request)
	if err != nil {
		d.seeOut(nil)
		return nil, err
	}
	return func(link *admin.Link) {
		d.changing.Lock() // so that no chore starts after the wait for them
		defer d.changing.Unlock()
		if link == nil || d.isStopping() {
			d.seeOut(link)
			return
		}
		d.chores.start(func(ctx context.Context) {
			defer d.seeOut(link)
			defer context.AfterFunc(ctx, func() { link.Close() })()
			if err := visit(ctx, link); err != nil {
				link.Fail(err)
			}
		})
	}, nil
}

func (d *Daemon) isStopping() bool {
	select {
	case <-d.stopping:
		return true
	default:
		return false
	}
}

type visitFunc func(context.Context, *admin.Link) error

func (d *Daemon) planVisit(request admin.GuestRequest) (visitFunc, error) {
	now := d.running.Load()
	via, err := now.guestVia(request)
	if err != nil {
		return nil, err
	}
	rule := relay.Rule{Via: via, User: cmp.Or(request.User, policy.DefaultUser)}
	if _, known := now.state.Users[rule.User]; !known {
		return nil, admin.Errorf(http.StatusBadRequest, "--user: there is no user %s; %s", textfile.Quote(rule.User), suggest.Hint(rule.User, slices.Sorted(maps.Keys(now.state.Users))))
	}
	welcome := now.welcome(rule)
	if request.To == "" {
		rule.Name = config.ExecRule
		return func(ctx context.Context, link *admin.Link) error { return d.serveExec(ctx, link, rule, welcome) }, nil
	}
	dst, err := policy.ParseDestination(request.To)
	if err != nil {
		return nil, admin.Errorf(http.StatusBadRequest, "%v", err)
	}
	rule.Name = config.StdioRule
	return func(ctx context.Context, link *admin.Link) error { return d.serveStdio(ctx, link, rule, dst) }, nil
}

func (r *running) welcome(rule relay.Rule) admin.Welcome {
	welcome := admin.Welcome{User: rule.User}
	for _, name := range append([]string{rule.Via}, r.state.Outbounds[rule.Via].Failover...) {
		t, isTunnel := r.state.Tunnels[name]
		welcome.Search = append(welcome.Search, t.WireGuard.Search...)
		switch {
		case !isTunnel || len(t.WireGuard.DNS) > 0:
		case t.WireGuard.HostDNS:
			welcome.Warnings = append(welcome.Warnings, "tunnel "+name+" looks names up with the host's resolver, outside the tunnel")
		default:
			welcome.Warnings = append(welcome.Warnings, "tunnel "+name+" has no DNS server, so names will not resolve; add a DNS line or pass --dns ADDR")
		}
	}
	return welcome
}

// guestVia checks that the daemon runs what the guest's files declare, and picks the guest's way out.
func (r *running) guestVia(request admin.GuestRequest) (string, error) {
	if request.Config != "" && request.Config != r.file.TOMLPath() {
		return "", admin.Errorf(http.StatusConflict, "it runs another config than %s, whose routes and limits would not apply", request.Config)
	}
	var held []string
	for _, session := range request.Tunnels {
		name := r.tunnelWith(session)
		if name == "" {
			return "", admin.Errorf(http.StatusConflict, "it does not have the tunnel of %s", session.File)
		}
		held = append(held, name)
	}
	if request.Via != "" {
		return r.checkGuestVia(request, held)
	}
	if len(held) == 0 {
		return r.usualVia()
	}
	if len(held) == 1 {
		return held[0], nil
	}
	for _, name := range slices.Sorted(maps.Keys(r.state.Outbounds)) {
		if slices.Equal(r.state.Outbounds[name].Failover, held) {
			return name, nil
		}
	}
	return "", admin.Errorf(http.StatusConflict, "it has no failover over just %s, in that order; choose a way out with --via", strings.Join(held, ", "))
}

func (r *running) tunnelWith(want admin.Session) string {
	for _, name := range slices.Sorted(maps.Keys(r.state.Tunnels)) {
		if admin.SessionOf(want.File, r.state.Tunnels[name].WireGuard) == want {
			return name
		}
	}
	return ""
}

// checkGuestVia knows the guest's tunnels by the names of its files too.
func (r *running) checkGuestVia(request admin.GuestRequest, held []string) (string, error) {
	for i, session := range request.Tunnels {
		if (config.Arguments{File: session.File}).Name() == request.Via {
			return held[i], nil
		}
	}
	if r.outbounds[request.Via] == nil && request.Via != config.Block {
		return "", admin.Errorf(http.StatusBadRequest, "--via: there is no tunnel or outbound %s; %s", textfile.Quote(request.Via), r.viaHint(request.Via))
	}
	return request.Via, nil
}

func (r *running) viaHint(typed string) string {
	return suggest.Hint(typed, slices.Sorted(maps.Keys(r.outbounds)))
}

// usualVia is the one way out that the daemon's proxies share, or else its only
// failover or tunnel. It is never the host's own network, which must be asked for.
func (r *running) usualVia() (string, error) {
	proxied, failovers, tunnels := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, rule := range r.state.Rules {
		if rule.Type == config.Proxy && rule.On == "" && rule.Via != config.Direct && len(r.state.Outbounds[rule.Via].Source) == 0 {
			proxied[rule.Via] = true
		}
	}
	for name, outbound := range r.state.Outbounds {
		if len(outbound.Failover) > 0 {
			failovers[name] = true
		}
	}
	for name := range r.state.Tunnels {
		if r.state.Hub == nil || name != r.state.Hub.Tunnel {
			tunnels[name] = true
		}
	}
	for _, choices := range []map[string]bool{proxied, failovers, tunnels} {
		if names := slices.Collect(maps.Keys(choices)); len(names) == 1 {
			return names[0], nil
		} else if len(names) > 1 {
			break
		}
	}
	return "", admin.Errorf(http.StatusBadRequest, "say which way flows leave with --via: %s", r.viaHint(""))
}
