//go:build unix

package main

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/internal/daemon"
)

func TestFilesThatCommandsWriteArePrivate(t *testing.T) {
	state, file := t.TempDir(), filepath.Join(t.TempDir(), "secret")
	vpsd, err := daemon.Start(t.Context(), daemon.Options{Load: config.Arguments{Role: config.VPSD, Endpoint: "127.0.0.1:0"}.Load, StateDir: state, Stderr: io.Discard})
	if err != nil {
		t.Fatal(err)
	}
	defer vpsd.Stop(t.Context()) //nolint:errcheck // nothing is checked by then
	for _, args := range [][]string{
		{"store", "backup", file + ".db"},
		{"store", "copy", file + ".db", file + ".copy"},
		{"peer", "add", "phone", "--qr-png", file + ".png"},
	} {
		root := rootCommand()
		root.SetOut(io.Discard)
		root.SetErr(io.Discard)
		root.SetArgs(append([]string{"--state-dir", state}, args...))
		if err := root.ExecuteContext(t.Context()); err != nil {
			t.Fatalf("%v: %v", args, err)
		}
		if info, err := os.Stat(args[len(args)-1]); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%v wrote %v, %v", args, info, err)
		}
	}
}
