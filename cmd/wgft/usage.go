package main

import (
	"encoding/csv"
	"io"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/wgft/wgft/internal/admin"
)

func usageCommand() *cobra.Command {
	var asCSV bool
	var by, per, period, from, to string
	cmd := jsonFlag(&cobra.Command{
		Use:   "usage",
		Short: "Show the bytes billed to each user or group",
		Example: `  wgft usage
  wgft usage --by group --period last-month --csv
  wgft usage --from 2030-01-01 --to 2030-01-07 --per day`,
		Args: takes(),
		RunE: withDaemon(func(cmd *cobra.Command, client *admin.Client, _ []string) error {
			rows, err := client.Usage(cmd.Context(), url.Values{"by": {by}, "per": {per}, "period": {period}, "from": {from}, "to": {to}})
			if err != nil {
				return err
			}
			columns := usageColumns{by, per != ""}
			if asCSV {
				return columns.writeCSV(cmd.OutOrStdout(), rows)
			}
			return show(cmd, rows, columns.printTable)
		}),
	})
	flags := cmd.Flags()
	flags.BoolVar(&asCSV, "csv", false, "print CSV, in bytes")
	flags.StringVar(&by, "by", "user", "user or group")
	flags.StringVar(&per, "per", "", "one row for each hour, day or month")
	flags.StringVar(&period, "period", "", "day, week, month (the default), last-month, all, 2030-01 or 2030-01-31, in UTC")
	flags.StringVar(&from, "from", "", "the first `day` or month")
	flags.StringVar(&to, "to", "", "the last `day` or month, included")
	cmd.MarkFlagsMutuallyExclusive("json", "csv")
	return cmd
}

type usageColumns struct {
	owner    string
	periodic bool
}

func (c usageColumns) pick(period string, rest ...string) []string {
	if c.periodic {
		return append([]string{period}, rest...)
	}
	return rest
}

func (c usageColumns) printTable(w io.Writer, rows []admin.Usage) {
	cells := func(period string, rest ...string) (out []any) {
		for _, cell := range c.pick(period, rest...) {
			out = append(out, cell)
		}
		return out
	}
	t := newTable(w, cells("PERIOD", strings.ToUpper(c.owner), "UP", "DOWN", "TOTAL")...)
	for _, u := range rows {
		t.row(cells(u.Period, u.User+u.Group, size(u.Up), size(u.Down), size(u.Up+u.Down))...)
	}
	t.end()
}

func (c usageColumns) writeCSV(w io.Writer, rows []admin.Usage) error {
	records := [][]string{c.pick("period", c.owner, "up", "down")}
	for _, u := range rows {
		records = append(records, c.pick(u.Period, notAFormula(u.User+u.Group), strconv.FormatUint(u.Up, 10), strconv.FormatUint(u.Down, 10)))
	}
	return csv.NewWriter(w).WriteAll(records)
}

// notAFormula marks as text what a spreadsheet would otherwise compute.
func notAFormula(cell string) string {
	if strings.IndexAny(cell, "=+-@\t\r") == 0 {
		return "'" + cell
	}
	return cell
}
