package daemon

import (
	"context"
	"sync"
	"time"

	"github.com/wgft/wgft/internal/config"
)

// chores are the daemon's own goroutines, which run until it closes.
type chores struct {
	ctx    context.Context
	cancel context.CancelFunc
	group  sync.WaitGroup
}

func (c *chores) init() { c.ctx, c.cancel = context.WithCancel(context.Background()) }

func (c *chores) start(chore func(context.Context)) { c.group.Go(func() { chore(c.ctx) }) }

func (c *chores) stop() {
	c.cancel()
	c.group.Wait()
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func (d *Daemon) startChores() {
	now := d.running.Load()
	if d.disk.dir != nil {
		kept := d.names.Version()
		d.chores.start(func(ctx context.Context) { d.keepNames(ctx, kept) })
	}
	d.chores.start(d.followPanel)
	if d.member != nil {
		d.chores.start(func(ctx context.Context) { d.member.agent.Follow(ctx, now.identity, d.member) })
	}
	if now.state.Role == config.VPSD {
		d.chores.start(func(ctx context.Context) {
			for s := (sweeper{Daemon: d}); sleep(ctx, sweepEvery); {
				s.sweep(ctx, time.Now())
			}
		})
	}
}
