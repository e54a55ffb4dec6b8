package store

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wgft/wgft/internal/pgtest"
)

func TestAChangeWakesTheOtherNodes(t *testing.T) {
	connect := engines["postgres"](t)
	ctx, stop := context.WithCancel(t.Context())
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop()
	woken := make(chan struct{}, 2)
	watcher.Go(func() { connect().Watch(ctx, func() { woken <- struct{}{} }) })
	for _, what := range []string{"listening", "the change"} {
		select {
		case <-woken:
		case <-time.After(30 * time.Second):
			t.Fatal("not woken by " + what)
		}
		change(t, connect(), entity("user", "a", 0))
	}
}

func TestANodeThatGoesSilentLosesItsTurn(t *testing.T) {
	t.Parallel()
	connect := engines["postgres"](t)
	silent, err := connect().Edit(t.Context(), Revision{})
	must(t, err)
	defer silent.End()
	s := connect()
	change(t, s, entity("user", "a", 0))
	if _, err := silent.Commit(t.Context(), []Entity{entity("user", "b", 0)}); !errors.Is(err, ErrAway) || errors.Is(err, ErrInDoubt) {
		t.Errorf("its commit: %v", err)
	}
	expectChanges(t, s, Revision{}, true, entity("user", "a", 0))
}

func TestFailuresAreToldApartAndHideThePassword(t *testing.T) {
	url := pgtest.NewDatabase(t)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { silent.Close() })
	newer := pgtest.NewDatabase(t)
	s := openPostgres(t, newer)
	change(t, s)
	_, err = s.db.Exec(`UPDATE ` + formatTable + ` SET version_id = 9999`)
	must(t, err)
	for name, tt := range map[string]struct {
		url, want string
		access    Access
		away      bool
	}{
		"wrong password": {strings.Replace(url, pgtest.Password, pgtest.Password+"x", 1), "password authentication failed", ReadWrite, false},
		"no database":    {strings.Replace(url, "/postgres?", "/other?", 1), `"other" does not exist`, ReadWrite, false},
		"bad parameter":  {url + "&connect_timeout=soon&password=" + pgtest.Password, "connect_timeout", ReadWrite, false},
		"no tables":      {url, "no tables", ReadOnly, false},
		"newer":          {newer, "newer release", ReadWrite, false},
		"stopped":        {strings.Replace(url, "port=5432", "port=5433", 1), "no such file", ReadWrite, true},
		"silent":         {"postgres://u:" + pgtest.Password + "@" + silent.Addr().String() + "/d?connect_timeout=1", "timeout", ReadWrite, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, err := OpenPostgres(tt.url, "the-database", tt.access)
			if err == nil {
				defer s.Close()
				_, err = s.Changes(t.Context(), Revision{})
			}
			if err == nil || errors.Is(err, ErrAway) != tt.away || !strings.Contains(err.Error(), tt.want) || !strings.Contains(err.Error(), "the-database") ||
				strings.Contains(err.Error(), pgtest.Password) || strings.Contains(err.Error(), "\n") {
				t.Errorf("error = %v", err)
			}
		})
	}
}
