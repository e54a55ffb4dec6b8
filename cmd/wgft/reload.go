package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/wgft/wgft/internal/admin"
)

func reloadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "reload",
		Short: "Read the daemon's files again, as SIGHUP does",
		Long: `Read the daemon's files again, as SIGHUP does, and report the result.

What has not changed is not touched. A config that is refused changes nothing,
and the exit status is 2. It is 1 if the change holds but a rule cannot listen.`,
		Example: "  wgft check wgft.toml && wgft reload",
		Args:    takes(),
		RunE: withDaemon(func(cmd *cobra.Command, client *admin.Client, _ []string) error {
			applied, err := client.Reload(cmd.Context())
			if err != nil {
				return err
			}
			return report(cmd, applied, "reloaded")
		}),
	}
}

// report fails if a rule could not bind, though the change itself holds.
func report(cmd *cobra.Command, applied admin.Applied, done string) error {
	warn(cmd, applied.Warnings...)
	var unbound []error
	for name, cause := range byName(applied.Pending) {
		unbound = append(unbound, fmt.Errorf("rule %s is pending and will be tried again: %s", name, cause))
	}
	if len(unbound) > 0 {
		return fmt.Errorf("%s, but %w", done, errors.Join(unbound...))
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), done)
	return err
}
