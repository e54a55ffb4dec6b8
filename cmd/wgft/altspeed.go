package main

import (
	"github.com/spf13/cobra"

	"github.com/wgft/wgft/internal/admin"
)

func altSpeedCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "alt-speed on|off",
		Short:     "Switch to the limits of [bandwidth.alt], or back",
		Long:      "Switch to the limits of [bandwidth.alt], or back, until its schedule next changes.",
		Example:   "  wgft alt-speed on",
		ValidArgs: []string{"on", "off"},
		Args:      cobra.MatchAll(takes("on or off"), cobra.OnlyValidArgs),
		RunE: withDaemon(func(cmd *cobra.Command, client *admin.Client, args []string) error {
			if _, err := client.SetAltSpeed(cmd.Context(), args[0] == "on"); err != nil {
				return err
			}
			return report(cmd, admin.Applied{}, "alt speed is "+args[0])
		}),
	}
}
