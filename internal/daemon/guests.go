package daemon

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/wgft/wgft/internal/admin"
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
