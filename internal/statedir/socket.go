package statedir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

const systemBase = "/var/lib/wgft"

// Listen opens the admin socket, in place of any that a killed daemon left.
func (d *Dir) Listen() (net.Listener, error) {
	path := filepath.Join(d.Path, socketName)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := atSocket(d.Path, func(name string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: name})
	})
	if err != nil {
		return nil, fmt.Errorf("admin socket in %s: %w", d.Path, err)
	}
	listener.SetUnlinkOnClose(false) // the name that it was bound by may be gone
	if err := os.Chmod(path, 0o600); err != nil {
		listener.Close()
		return nil, err
	}
	return socket{listener, path}, nil
}

type socket struct {
	net.Listener
	path string
}

func (s socket) Close() error {
	_ = os.Remove(s.path) // the next Listen tries again
	return s.Listener.Close()
}

// Dial connects to the admin socket in dir.
func Dial(ctx context.Context, dir string) (net.Conn, error) {
	return atSocket(dir, func(name string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", name)
	})
}

// atSocket calls use with a name for dir's socket that fits in a sockaddr_un.
func atSocket[T any](dir string, use func(name string) (T, error)) (none T, err error) {
	const longestName = 103
	name := filepath.Join(dir, socketName)
	if len(name) <= longestName {
		return use(name)
	}
	if runtime.GOOS != "linux" {
		return none, fmt.Errorf("the path is longer than the %d bytes of a socket's name; choose a shorter --state-dir", longestName)
	}
	f, err := os.Open(dir)
	if err != nil {
		return none, err
	}
	defer f.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", f.Fd(), socketName))
}

// ErrSeveral means that Find cannot tell which daemon is meant.
var ErrSeveral = errors.New("several daemons are running")

// Find returns the directory of the only daemon that runs in a default place.
func Find(ctx context.Context) (string, error) { return findUnder(ctx, defaultBases()) }

// Running returns the directories of the daemons that run in default places.
func Running(ctx context.Context) []string {
	running, _ := runningUnder(ctx, defaultBases())
	return running
}

// Private returns what to cover so that a program can reach neither the daemon
// in dir nor those in the default places.
func Private(dir string) []string {
	entries, err := os.ReadDir(dir)
	if err != nil || slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return !isOurs(e.Name()) }) {
		paths := defaultBases()
		for _, entry := range entries {
			if isOurs(entry.Name()) {
				paths = append(paths, filepath.Join(dir, entry.Name()))
			}
		}
		return append(paths, filepath.Join(dir, socketName))
	}
	return append(defaultBases(), dir)
}

func defaultBases() []string {
	bases := []string{systemBase}
	if base, err := userBase(); err == nil {
		bases = slices.Insert(bases, 0, base)
	}
	return bases
}

func runningUnder(ctx context.Context, bases []string) (running []string, hint string) {
	hint = "start one, or name its directory with --state-dir"
	for _, base := range bases {
		dirs := []string{base}
		entries, _ := os.ReadDir(base) // a base that is not there has no daemons
		for _, entry := range entries {
			dirs = append(dirs, filepath.Join(base, entry.Name()))
		}
		for _, dir := range dirs {
			if conn, err := Dial(ctx, dir); err == nil {
				conn.Close()
				running = append(running, dir)
			} else if errors.Is(err, fs.ErrPermission) {
				hint = dir + " belongs to another user; try again as that user"
			}
		}
	}
	return running, hint
}

func findUnder(ctx context.Context, bases []string) (string, error) {
	running, hint := runningUnder(ctx, bases)
	switch len(running) {
	case 0:
		return "", fmt.Errorf("no running wgft found under %s; %s", strings.Join(bases, " or "), hint)
	case 1:
		return running[0], nil
	}
	return "", fmt.Errorf("%w; choose one:\n  --state-dir %s", ErrSeveral, strings.Join(running, "\n  --state-dir "))
}
