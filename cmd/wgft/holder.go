package main

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/internal/daemon"
	"github.com/wgft/wgft/internal/statedir"
)

// What a holder tells the guest that started it, if it is not an error's text.
const saysReady, saysOvertaken = "ready\n", "overtaken\n"

var errOvertaken = errors.New("another wgft has the key or the state directory, and does not answer")

// holdCommand is the daemon that exec and stdio start when none has their files.
func holdCommand() *cobra.Command {
	var dns []string
	cmd := &cobra.Command{
		Use:    "hold FILE...",
		Short:  "Hold tunnels for exec and stdio, until the last of them has ended",
		Hidden: true,
		Args:   cobra.MinimumNArgs(1),
		RunE: run(func(cmd *cobra.Command, files []string) error {
			closeInherited()
			args := config.Arguments{File: files[0], Fallbacks: files[1:], DNS: dns}
			err := daemon.RunForGuests(cmd.Context(), daemon.Options{
				Load:     claiming(args, stateDir(cmd), func(error) error { return statedir.ErrClaimed }),
				Instance: args.Name(),
				StateDir: stateDir(cmd),
				Version:  version(),
				Stderr:   io.Discard,
				Started:  func(*daemon.Daemon) { fmt.Print(saysReady) },
			})
			if errors.Is(err, statedir.ErrClaimed) || errors.Is(err, statedir.ErrInUse) {
				fmt.Print(saysOvertaken)
			}
			return err
		}),
	}
	cmd.Flags().StringSliceVar(&dns, "dns", nil, "as for agent")
	return cmd
}

// startHolder returns once the holder answers on its socket.
func startHolder(dir string, files, dns []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	args := []string{os.Args[0], "hold", "--state-dir", dir}
	for _, server := range dns {
		args = append(args, "--dns", server)
	}
	holder := &exec.Cmd{Path: self, Args: slices.Concat(args, []string{"--"}, files), SysProcAttr: detached()}
	output, err := holder.StdoutPipe()
	if err != nil {
		return err
	}
	holder.Stderr = holder.Stdout
	if err := holder.Start(); err != nil {
		return fmt.Errorf("cannot start the process that holds the tunnel: %w", err)
	}
	said := bufio.NewReader(output)
	first, _ := said.ReadString('\n') // its exit status tells of a failure
	if first == saysReady {
		go func() { _ = holder.Wait() }() // it may outlive this process
		return nil
	}
	rest, _ := io.ReadAll(said)
	err = holder.Wait()
	complaint := errors.New(strings.TrimPrefix(first+string(rest), "wgft: "))
	switch {
	case first == saysOvertaken:
		return errOvertaken
	case first == "":
		return fmt.Errorf("the process that holds the tunnel ended: %w", err)
	case holder.ProcessState.ExitCode() == exitWrongCall:
		return &config.Error{Err: complaint}
	}
	return complaint
}

// sessionsOf returns a document's sessions, by ids that only a holder of the key can work out.
func sessionsOf(document *config.Document) map[string]admin.Session {
	sessions := map[string]admin.Session{}
	for _, t := range document.Tunnels {
		session := admin.SessionOf(t.Config, t.WireGuard)
		sum := sha256.Sum256([]byte("wgft session " + t.WireGuard.PrivateKey.Reveal() + session.Peer.String()))
		sessions[fmt.Sprintf("%x", sum[:16])] = session
	}
	return sessions
}

// claiming returns args.Load, which then also tells the host what keys this daemon
// holds. clash hears of one that another process has, and says if that is a failure.
func claiming(args config.Arguments, givenDir string, clash func(error) error) func() (*config.Document, error) {
	dir, _ := fullStateDir(givenDir, args.Name()) // the daemon says so if there is none
	claims := &statedir.Claims{Dir: dir}
	return func() (*config.Document, error) {
		document, err := args.Load()
		if err != nil {
			return nil, err
		}
		sessions := sessionsOf(document)
		for _, id := range claims.Set(slices.Sorted(maps.Keys(sessions))) {
			who := "another wgft"
			if claimant := statedir.ClaimantOf(id); claimant != nil {
				who = claimant.String()
			}
			if err := clash(fmt.Errorf("%s holds the key of %s too; the two will knock each other off", who, sessions[id].File)); err != nil {
				return nil, err
			}
		}
		return document, nil
	}
}
