package main

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/gatewaytest"
)

// TestMain puts this program on the PATH as wgft, for the scripts and the process tests.
func TestMain(m *testing.M) {
	os.Setenv("GORACE", "atexit_sleep_ms=0") // or every command takes a second
	testscript.Main(m, map[string]func(){"wgft": main})
}

// TestScripts runs testdata/*.txtar. Each starts with a wg0.conf that leads to a live far end.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			site := gatewaytest.New(t)
			env.Setenv("XDG_STATE_HOME", filepath.Join(env.WorkDir, "states"))
			env.Setenv("WGFT_STATE_DIR", filepath.Join(env.WorkDir, "state"))
			env.Setenv("SECRET", site.Far.NearConfig.PrivateKey.Reveal())
			return os.WriteFile(filepath.Join(env.WorkDir, "wg0.conf"), []byte(site.Far.NearFile()), 0o600)
		},
		Condition: func(string) (bool, error) { // [installed] is the only one
			_, err := os.Stat("/var/lib/wgft")
			return err == nil, nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "ping": ping, "setenv": setenv},
	})
}

// exits STATUS COMMAND... runs a command that must end with that status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	got := 0
	if err := ts.Exec(args[1], args[2:]...); err != nil {
		exit, ok := errors.AsType[*exec.ExitError](err)
		if !ok {
			ts.Fatalf("%v", err)
		}
		got = exit.ExitCode()
	}
	if strconv.Itoa(got) != args[0] {
		ts.Fatalf("exit status %d", got)
	}
}

// setenv NAME keeps the last command's output in a variable.
func setenv(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
}

// ping RULE SIZE echoes bytes through a forward, and waits until its flow has ended.
func ping(ts *testscript.TestScript, mustFail bool, args []string) {
	status := func() (s admin.Status) {
		s, err := admin.NewClient(ts.Getenv("WGFT_STATE_DIR")).Status(context.Background())
		ts.Check(err)
		return s
	}
	size, err := strconv.Atoi(args[1])
	ts.Check(err)
	deadline := time.Now().Add(gatewaytest.Patience)
	conn, err := net.Dial("tcp", status().Rules[args[0]].Listen)
	if err == nil {
		ts.Check(conn.SetDeadline(deadline))
		err = gatewaytest.Ping(conn, size)
		conn.Close()
	}
	if (err != nil) != mustFail {
		ts.Fatalf("the echo gave: %v", err)
	}
	for status().Pools["tcp"].InUse > 0 && time.Now().Before(deadline) {
		time.Sleep(10 * time.Millisecond)
	}
}
