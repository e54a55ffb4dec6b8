package main

import (
	"github.com/spf13/cobra"

	"github.com/wgft/wgft/internal/demo"
)

func demoCommand() *cobra.Command {
	var once bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run a vpsd and an agent on this machine and show them at work",
		Long: `Run a vpsd and an agent in one process, on loopback, and show them at work.
It needs no config and no network, and stays up so that you can try it yourself.`,
		Example: "  wgft demo\n  wgft demo --once",
		Args:    takes(),
		RunE: run(func(cmd *cobra.Command, _ []string) error {
			return demo.Run(cmd.Context(), demo.Options{
				Once: once, StateDir: stateDir(cmd), Version: version(), Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr(),
			})
		}),
	}
	cmd.Flags().BoolVar(&once, "once", false, "exit after the tour")
	return cmd
}
