package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
)

// startProfile profiles wgft for a sample's length, if that was asked for.
// The function that it returns waits until the profiles are written.
func (b *bed) startProfile() (wait func() error) {
	if b.profile == "" {
		return func() error { return nil }
	}
	done := make(chan error, 1)
	go func() {
		cpu := fmt.Sprint("profile?seconds=", max(1, int(b.length.Seconds())))
		done <- errors.Join(b.saveProfile(cpu, ".cpu.prof"), b.saveProfile("heap", ".heap.prof"))
	}()
	return func() error { return <-done }
}

func (b *bed) saveProfile(name, suffix string) error {
	entries, err := os.ReadDir(b.wgft.StateDir)
	if err != nil {
		return err
	}
	socket := slices.IndexFunc(entries, func(entry fs.DirEntry) bool { return entry.Type() == fs.ModeSocket })
	if socket < 0 {
		return errors.New("wgft has no admin socket")
	}
	client := http.Client{Timeout: b.length + patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", filepath.Join(b.wgft.StateDir, entries[socket].Name()))
		},
	}}
	response, err := client.Get("http://wgft/debug/pprof/" + name)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("pprof %s: %s", name, response.Status)
	}
	profile, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	return os.WriteFile(b.profile+suffix, profile, 0o644)
}
