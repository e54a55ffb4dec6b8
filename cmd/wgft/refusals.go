package main

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/refusallog"
)

func refusalsCommand() *cobra.Command {
	var follow bool
	cmd := jsonFlag(&cobra.Command{
		Use:   "refusals",
		Short: "Show what was refused lately, and why",
		Args:  takes(),
		RunE: withDaemon(func(cmd *cobra.Command, client *admin.Client, _ []string) error {
			return client.Refusals(cmd.Context(), follow, func(record refusallog.Record) error {
				if wantsJSON(cmd) {
					return json.NewEncoder(cmd.OutOrStdout()).Encode(record)
				}
				_, err := fmt.Fprintln(cmd.OutOrStdout(), record.Time.Local().Format(time.DateTime), record)
				return err
			})
		}),
	})
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing new refusals")
	return cmd
}
