package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/wgft/wgft/internal/termtext"
)

func jsonFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool("json", false, "print JSON")
	return cmd
}

func wantsJSON(cmd *cobra.Command) bool { return cmd.Flag("json").Value.String() == "true" }

// show prints data as JSON if the flag asks for it, and otherwise as text does.
func show[T any](cmd *cobra.Command, data T, text func(io.Writer, T)) error {
	var out bytes.Buffer
	if wantsJSON(cmd) {
		encoder := json.NewEncoder(&out)
		encoder.SetIndent("", "  ")
		if err := encoder.Encode(data); err != nil {
			return err
		}
	} else {
		text(&out, data)
	}
	_, err := out.WriteTo(cmd.OutOrStdout())
	return err
}

func warn(cmd *cobra.Command, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", termtext.Escape(warning))
	}
}

// A table aligns its columns, and keeps what is in its cells from acting on the terminal.
type table struct{ w *tabwriter.Writer }

func newTable(w io.Writer, headings ...any) table {
	t := table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	t.row(headings...)
	return t
}

func (t table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if texts[i] = termtext.Escape(fmt.Sprint(cell)); texts[i] == "" {
			texts[i] = "-"
		}
	}
	fmt.Fprintln(t.w, strings.Join(texts, "\t"))
}

func (t table) end() { t.w.Flush() }

func byName[T any](m map[string]T) iter.Seq2[string, T] {
	return func(yield func(string, T) bool) {
		for _, name := range slices.Sorted(maps.Keys(m)) {
			if !yield(name, m[name]) {
				return
			}
		}
	}
}

func joined[T any](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprint(item)
	}
	return strings.Join(texts, ", ")
}

func size(bytes uint64) string { return humanize.Bytes(bytes) }

func speed(bytesPerSecond uint64) string {
	return humanize.SIWithDigits(float64(bytesPerSecond)*8, 1, "bit/s")
}

func age(t time.Time) string { return time.Since(t).Round(time.Second).String() }
