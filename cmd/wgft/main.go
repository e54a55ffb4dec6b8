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
	"github.com/wgft/wgft/internal/suggest"
	"github.com/wgft/wgft/internal/termtext"
	"github.com/wgft/wgft/internal/textfile"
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
		} else if line != "" { // indented, so that a line break in a name cannot start a line of its own
			line = "  " + strings.TrimLeft(line, " ")
		}
		fmt.Fprintln(os.Stderr, termtext.Escape(strings.ReplaceAll(line, "\t", "  ")))
	}
	if _, ran := errors.AsType[runError](err); !ran {
		fmt.Fprintf(os.Stderr, "See \"%s --help\".\n", cmd.CommandPath())
	}
	os.Exit(exitStatus(err))
}

func rootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "wgft",
		Short: "A WireGuard gateway that needs no root",
		Long: `wgft is a WireGuard gateway that needs no root. "agent" gives a host's programs a
proxy and forwards through a tunnel; "vpsd" is the server at the other end.

Other commands find the daemon that runs on this host by themselves. The exit
status is 0, 1 for a failure, or 2 for a wrong call or config.`,
		Example: `  wgft demo              # see both ends at work, with no setup
  wgft agent wg0.conf    # a SOCKS5 and HTTP proxy on 127.0.0.1:1080
  wgft status            # is it up, and who is using it?
  wgft doctor            # what is broken?`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().String("state-dir", os.Getenv("WGFT_STATE_DIR"), "the daemon's state `directory` (also WGFT_STATE_DIR)")
	addGroup(root, "Run:", demoCommand(), agentCommand(), vpsdCommand(), execCommand(), stdioCommand(), checkCommand())
	addGroup(root, "Look at a running daemon:", statusCommand(), flowsCommand(), usageCommand(), refusalsCommand(), whyCommand(), doctorCommand(), dashboardCommand())
	var changes []*cobra.Command
	for _, kind := range config.Kinds {
		changes = append(changes, entityCommand(kind))
	}
	addGroup(root, "Change a running daemon:", append(changes, inviteCommand(), altSpeedCommand(), reloadCommand())...)
	root.AddCommand(parent(storeCommand()), versionCommand(), holdCommand())
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages ", ".FlagUsagesWrapped 100 "))
	addCompletions(root)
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

// parent makes a command that only holds others name them when it is called alone.
func parent(cmd *cobra.Command) *cobra.Command {
	cmd.Args = cobra.ArbitraryArgs
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var verbs []string
		for _, child := range cmd.Commands() {
			verbs = append(verbs, child.Name())
		}
		if len(args) == 0 {
			return wrongCallf("missing a command: %s", strings.Join(verbs, ", "))
		}
		return wrongCallf("%q has no command %s; %s", cmd.CommandPath(), textfile.Quote(args[0]), suggest.Hint(args[0], verbs))
	}
	return cmd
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
