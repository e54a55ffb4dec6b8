package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestEveryCommandHasAnExampleWhoseFlagsExist(t *testing.T) {
	root := rootCommand()
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if cmd.Example == "" && !cmd.Hidden && !cmd.HasSubCommands() {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for _, call := range regexp.MustCompile(`wgft ([^&#\n]*?)(?: -- |[&#\n]|$)`).FindAllStringSubmatch(cmd.Example, -1) {
			called, args, err := root.Find(strings.Fields(call[1]))
			if err == nil {
				err = called.ParseFlags(args)
			}
			if err != nil && !strings.Contains(call[1], ")\"") {
				t.Errorf("%s: wgft %s: %v", cmd.CommandPath(), call[1], err)
			}
		}
		for _, child := range cmd.Commands() {
			visit(child)
		}
	}
	visit(root)
}

func TestATableAlignsWideNamesAndFigures(t *testing.T) {
	var out strings.Builder
	table := newTable(&out, "NAME", right("UP"), "NOTE")
	table.row("東京", size(1500), "")
	table.row("e\u0301", size(1), "a\tb")
	table.end()
	if want := "NAME      UP  NOTE\n東京  1.5 kB  -\ne\u0301        1 B  a\\tb\n"; out.String() != want {
		t.Errorf("got\n%swant\n%s", out.String(), want)
	}
}
