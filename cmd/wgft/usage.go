package main

import (
	"encoding/csv"
	"io"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/wgft/wgft/internal/admin"
)

func usageCommand() *cobra.Command {
	var asCSV bool
	var by, name, per, period, from, to string
	cmd := jsonFlag(&cobra.Command{
		Use:   "usage",
		Short: "Show the bytes billed to each user or group",
		Long:  "Show the bytes billed to each user or group, by default in this month. Days are UTC's.",
		Example: `  wgft usage
  wgft usage --by group --period last-month --csv
  wgft usage --from 2030-01-01 --to 2030-01-07 --per day
  wgft usage --name ann --period day --per hour`,
		Args: takes(),
		RunE: withDaemon(func(cmd *cobra.Command, client *admin.Client, _ []string) error {
			rows, err := client.Usage(cmd.Context(), url.Values{"by": {by}, "name": {name}, "per": {per}, "period": {period}, "from": {from}, "to": {to}})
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
	flags.StringVar(&by, "by", "user", "`what` gets a row: user, group or total")
	flags.StringVar(&name, "name", "", "only the user or group of this `name`")
	flags.StringVar(&per, "per", "", "one row for each `unit` of time: hour, day or month")
	flags.StringVar(&period, "period", "", "the `period`: day, week, month (the default), last-month, all, 2030-01 or 2030-01-31")
	flags.StringVar(&from, "from", "", "the first `day` or month")
	flags.StringVar(&to, "to", "", "the last `day` or month, included")
	cmd.MarkFlagsMutuallyExclusive("json", "csv")
	return cmd
}

type usageColumns struct {
	owner    string
	periodic bool
}

// pick leaves out the columns that say nothing.
func pick[T any](c usageColumns, period, owner T, figures ...T) (cells []T) {
	if c.periodic {
		cells = append(cells, period)
	}
	if c.owner != "total" {
		cells = append(cells, owner)
	}
	return append(cells, figures...)
}

func (c usageColumns) printTable(w io.Writer, rows []admin.Usage) {
	t := newTable(w, pick[any](c, "PERIOD", strings.ToUpper(c.owner), right("UP"), right("DOWN"), right("TOTAL"))...)
	for _, u := range rows {
		t.row(pick[any](c, u.Period, u.User+u.Group, size(u.Up), size(u.Down), size(u.Up+u.Down))...)
	}
	t.end()
}

func (c usageColumns) writeCSV(w io.Writer, rows []admin.Usage) error {
	records := [][]string{pick(c, "period", c.owner, "up", "down")}
	for _, u := range rows {
		records = append(records, pick(c, u.Period, notAFormula(u.User+u.Group), strconv.FormatUint(u.Up, 10), strconv.FormatUint(u.Down, 10)))
	}
	return csv.NewWriter(w).WriteAll(records)
}

// formulaStart finds the places where a cell can begin: many spreadsheets split a
// line at semicolons, whatever the quotes say.
var formulaStart = regexp.MustCompile(`(^|;)([ "]*[=+\-@＝＋－＠])`)

// notAFormula marks as text what a spreadsheet would otherwise compute.
func notAFormula(cell string) string { return formulaStart.ReplaceAllString(cell, "$1'$2") }
