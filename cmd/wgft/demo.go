package main

import (
	"github.com/spf13/cobra"

	"github.com/wgft/wgft/internal/demo"
)

func demoCommand() *cobra.Command {
	var once bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run both ends of a tunnel on this machine and show the gateway at work",
		Args:  takes(),
		RunE: run(func(cmd *cobra.Command, _ []string) error {
			return demo.Run(cmd.Context(), demo.Options{
				Once: once, StateDir: stateDir(cmd), Version: version(), Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr(),
			})
		}),
	}
	cmd.Flags().BoolVar(&once, "once", false, "exit after the tour")
	return cmd
}
