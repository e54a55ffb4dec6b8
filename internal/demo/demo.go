// Package demo runs both ends of a WireGuard tunnel in one process, and shows
// the gateway at work between them. The near end is the real daemon, started
// from real files.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/internal/daemon"
)

const gatewayConfig = `[tunnel.demo]
config = "demo.conf"

[rule.proxy]
type = "proxy"
listen = "127.0.0.1:0"
via = "demo"

[rule.guests]
type = "proxy"
listen = "127.0.0.1:0"
auth = true
via = "demo"

[user.guest]
password = "guest"
rate = "16Mbit"

[[route]]
name = "no-ads"
to = ["*.ads.demo"]
via = "block"
`

// Options say how to run the demo.
type Options struct {
	Once           bool   // stop after the tour
	StateDir       string // "" is the default one or, with Once, one that is thrown away
	Version        string
	Stdout, Stderr io.Writer
}

// Run gives the tour and then, unless Once is set, serves until a signal.
func Run(ctx context.Context, options Options) error {
	far, err := startFarEnd()
	if err != nil {
		return err
	}
	defer far.close()
	scratch, err := os.MkdirTemp("", "wgft-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	file := filepath.Join(scratch, "demo.toml")
	if err := errors.Join(
		os.WriteFile(filepath.Join(scratch, "demo.conf"), []byte(far.peerFile), 0o600),
		os.WriteFile(file, []byte(gatewayConfig), 0o600),
	); err != nil {
		return err
	}
	if options.Once && options.StateDir == "" {
		options.StateDir = filepath.Join(scratch, "state")
	}

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err = daemon.Run(ctx, daemon.Options{
		Load: config.Arguments{File: file}.Load, Instance: "demo", StateDir: options.StateDir, StateOptional: true,
		Version: options.Version, Stderr: options.Stderr, Quiet: true,
		Started: func(d *daemon.Daemon) {
			t := tour{daemon: d, out: options.Stdout}
			go func() {
				if err := t.give(ctx); err != nil || options.Once {
					stop(err)
					return
				}
				t.invite(file)
			}()
		},
	})
	if cause := context.Cause(ctx); cause != nil && !errors.Is(cause, context.Canceled) {
		return fmt.Errorf("the demo failed: %w", cause)
	}
	return err
}
