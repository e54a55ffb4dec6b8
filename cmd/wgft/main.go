// Command wgft is a WireGuard gateway that needs no root. See "wgft help".
package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/internal/enclosure"
	"github.com/wgft/wgft/internal/statedir"
	"github.com/wgft/wgft/internal/termtext"
)

const (
	exitFailure   = 1
	exitWrongCall = 2
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == enclosure.EnterArgument {
		enclosure.Enter(os.Args[2:])
	}
	root := rootCommand()
	root.SetArgs(withAgent(os.Args[1:]))
	cmd, err := root.ExecuteContextC(context.Background())
	if err == nil {
		return
	} else if errors.Is(err, errShown) {
		os.Exit(exitFailure)
	}
	for i, line := range strings.Split(strings.TrimSpace(err.Error()), "\n") {
		if i == 0 {
			line = "wgft: " + line
		}
		fmt.Fprintln(os.Stderr, termtext.Escape(strings.ReplaceAll(line, "\t", "  ")))
	}
	if _, ran := errors.AsType[runError](err); !ran {
		fmt.Fprintf(os.Stderr, "See \"%s --help\".\n", cmd.CommandPath())
	}
	os.Exit(exitStatus(err))
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "wgft",
		Short:         "A WireGuard gateway that needs no root",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().String("state-dir", os.Getenv("WGFT_STATE_DIR"), "`folder` of the admin socket, the store and refusals.log (also WGFT_STATE_DIR)")
	addGroup(root, "Run:", demoCommand(), agentCommand(), vpsdCommand(), execCommand(), stdioCommand(), checkCommand())
	addGroup(root, "Look at a running daemon:", statusCommand(), flowsCommand(), refusalsCommand(), usageCommand(), whyCommand(), doctorCommand(), dashboardCommand())
	changes := []*cobra.Command{reloadCommand(), altSpeedCommand(), inviteCommand()}
	for _, kind := range config.Kinds {
		changes = append(changes, entityCommand(kind))
	}
	addGroup(root, "Change a running daemon:", changes...)
	root.AddCommand(versionCommand(), holdCommand())
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// A runError comes from a command's work. Any other error is cobra's, about the call.
type runError struct{ error }

func (e runError) Unwrap() error { return e.error }

// errShown is a failure that the command's output has told already.
var errShown = errors.New("see the output")

// A wrongCall is a fault in the arguments that cobra could not see.
type wrongCall struct{ error }

func wrongCallf(format string, args ...any) error { return wrongCall{fmt.Errorf(format, args...)} }

type runFunc = func(cmd *cobra.Command, args []string) error

func run(work runFunc) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		err := work(cmd, args)
		if _, wrong := errors.AsType[wrongCall](err); err == nil || wrong {
			return err
		}
		return runError{err}
	}
}

func exitStatus(err error) int {
	_, ran := errors.AsType[runError](err)
	_, badConfig := errors.AsType[*config.Error](err)
	refused, _ := errors.AsType[*admin.Error](err)
	if !ran || badConfig || errors.Is(err, statedir.ErrSeveral) || refused != nil && refused.Status == http.StatusBadRequest {
		return exitWrongCall
	}
	return exitFailure
}

// takes accepts exactly the named arguments.
func takes(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return fmt.Errorf("missing %s", strings.Join(names[len(args):], " and "))
		case len(args) > len(names) && (slices.Contains(args, "true") || slices.Contains(args, "false")):
			return errors.New("join true or false to its flag, as in --auth=false")
		case len(args) > len(names):
			return fmt.Errorf("too many arguments; want %s", cmd.UseLine())
		}
		return nil
	}
}

func stateDir(cmd *cobra.Command) string { return cmd.Flag("state-dir").Value.String() }

func connect(cmd *cobra.Command) (client *admin.Client, err error) {
	dir := stateDir(cmd)
	if dir == "" {
		dir, err = statedir.Find(cmd.Context())
	}
	return admin.NewClient(dir), err
}

// withDaemon is run for a command that talks to a daemon.
func withDaemon(work func(cmd *cobra.Command, client *admin.Client, args []string) error) runFunc {
	return run(func(cmd *cobra.Command, args []string) error {
		client, err := connect(cmd)
		if err != nil {
			return err
		}
		return work(cmd, client, args)
	})
}
