package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/internal/statedir"
	"github.com/wgft/wgft/tunnel"
)

// A guest is exec or stdio on its way to a daemon. It never holds a tunnel itself:
// a second guest of the same file would lose its network when the first one ended.
type guest struct {
	request admin.GuestRequest
	dns     []string

	dir string // of the daemon, once it is found
}

func (g *guest) addFlags(cmd *cobra.Command) *cobra.Command {
	flags := cmd.Flags()
	flags.StringVar(&g.request.Via, "via", "", "the `tunnel` or outbound for flows that no route matches (default the files' own, or that of the daemon's proxy)")
	flags.StringVar(&g.request.User, "user", "", "the `user` whose routes, limits and bill apply (default \"default\")")
	flags.StringSliceVar(&g.dns, "dns", nil, "`address` of a resolver inside the tunnel, or host for the host's own, if the tunnel is not running yet")
	return cmd
}

// visit returns a link to the daemon that runs the files, which it starts if there is none.
func (g *guest) visit(cmd *cobra.Command, files []string) (link *admin.Link, err error) {
	if len(files) == 0 {
		if len(g.dns) > 0 {
			return nil, wrongCallf("--dns goes with a FILE; a running daemon keeps its own resolvers")
		}
		if g.dir = stateDir(cmd); g.dir == "" {
			if g.dir, err = statedir.Find(cmd.Context()); err != nil {
				return nil, err
			}
		}
		return admin.NewClient(g.dir).Visit(cmd.Context(), g.request)
	}
	search, err := g.read(files, stateDir(cmd))
	if err != nil {
		return nil, err
	}
	// A daemon that is starting or stopping holds its keys and does not answer.
	const patience = 15 * time.Second
	for began := time.Now(); ; time.Sleep(10*time.Millisecond + time.Since(began)/10) {
		link, err = g.tryVisit(cmd.Context(), search)
		refused, _ := errors.AsType[*admin.Error](err)
		passing := errors.Is(err, admin.ErrNoDaemon) || errors.Is(err, errOvertaken) || refused != nil && refused.Status == http.StatusServiceUnavailable
		if !passing || time.Since(began) > patience {
			return link, err
		}
	}
}

// A search is what is needed to find the daemon of some files.
type search struct {
	files    []string
	sessions map[string]admin.Session // by the id of its claim
	dir      string                   // where one would be started
	dirGiven bool
}

func (g *guest) read(files []string, dir string) (*search, error) {
	for _, file := range files {
		if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
			return nil, wrongCallf("%s is not a plain file, and the process that holds the tunnel has to read it too", file)
		}
	}
	args := config.Arguments{File: files[0], Fallbacks: files[1:], DNS: g.dns}
	document, err := args.Load()
	if err != nil {
		return nil, err
	}
	g.request.Config = document.TOMLPath()
	for _, name := range document.FileTunnels() {
		g.request.Tunnels = append(g.request.Tunnels, admin.SessionOf(document.Tunnels[name].Config, document.Tunnels[name].WireGuard))
	}
	s := &search{files: files, sessions: sessionsOf(document), dir: dir, dirGiven: dir != ""}
	if s.dir, err = fullStateDir(dir, args.Name()); err != nil {
		return nil, fmt.Errorf("there is no place for a state directory (%w); name one with --state-dir", err)
	}
	return s, nil
}

func fullStateDir(given, instance string) (string, error) {
	if given == "" {
		return statedir.Default(instance)
	}
	return filepath.Abs(given)
}

func (g *guest) tryVisit(ctx context.Context, s *search) (*admin.Link, error) {
	dir, held, err := s.holder(ctx)
	if err != nil {
		return nil, err
	}
	if dir == "" {
		return g.visitOwnDir(ctx, s)
	}
	g.dir = dir
	link, err := admin.NewClient(dir).Visit(ctx, g.request)
	if isConflict(err) || errors.Is(err, admin.ErrNoDaemon) {
		err = fmt.Errorf("the wgft in %s holds the key of %s, and two holders knock each other off, but %w\nstop it, or leave out FILE to use it as it is", dir, held, err)
	}
	return link, err
}

// visitOwnDir starts a holder in the files' state directory or, if another file
// with the same name is running there, in the next one.
func (g *guest) visitOwnDir(ctx context.Context, s *search) (*admin.Link, error) {
	g.dir = s.dir
	for n := 2; ; n++ {
		client := admin.NewClient(g.dir)
		link, err := client.Visit(ctx, g.request)
		switch {
		case errors.Is(err, admin.ErrNoDaemon):
			if err := startHolder(g.dir, s.files, g.dns); err != nil {
				return nil, err
			}
			return client.Visit(ctx, g.request)
		case !isConflict(err):
			return link, err
		case s.dirGiven:
			return nil, fmt.Errorf("cannot use the wgft in %s: %w; name another --state-dir", g.dir, err)
		}
		g.dir = fmt.Sprintf("%s-%d", s.dir, n)
	}
}

func isConflict(err error) bool {
	refused, _ := errors.AsType[*admin.Error](err)
	return refused != nil && refused.Status == http.StatusConflict
}

// holder returns the directory of a daemon that holds one of the sessions, and that session's file.
func (s *search) holder(ctx context.Context) (dir, file string, err error) {
	var foreign error
	for _, id := range slices.Sorted(maps.Keys(s.sessions)) {
		switch claimant := statedir.ClaimantOf(id); {
		case claimant == nil:
		case claimant.UID == os.Geteuid():
			return claimant.Dir, s.sessions[id].File, nil
		default:
			foreign = fmt.Errorf("%s holds the key of %s, and two holders knock each other off; run this as that user, or stop it", claimant, s.sessions[id].File)
		}
	}
	for _, dir := range append([]string{s.dir}, statedir.Running(ctx)...) {
		asking, cancel := context.WithTimeout(ctx, 5*time.Second)
		status, _ := admin.NewClient(dir).Status(asking) // one that does not answer shows no tunnels
		cancel()
		for _, session := range s.sessions {
			if holds(status, session) {
				return dir, session.File, nil
			}
		}
	}
	return "", "", foreign
}

func holds(status admin.Status, s admin.Session) bool {
	for _, t := range status.Tunnels {
		hasPeer := slices.ContainsFunc(t.Peers, func(p admin.Peer) bool { return p.PublicKey == s.Peer.String() })
		if t.PublicKey == s.Own.String() && (hasPeer || s.Peer == tunnel.PublicKey{}) {
			return true
		}
	}
	return false
}
