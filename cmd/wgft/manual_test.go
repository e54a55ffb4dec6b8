package main

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// scripts/release takes the man pages from this test, which keeps their generator out of the binary.
var manualDir = flag.String("manual", "", "keep the man pages and the completions in this `folder`")

func TestManual(t *testing.T) {
	t.Setenv("WGFT_STATE_DIR", "") // which would be shown as defaults
	t.Setenv("WGFT_ADMIN", "")
	dir, root := cmp.Or(*manualDir, t.TempDir()), rootCommand()
	man, completions := filepath.Join(dir, "man"), filepath.Join(dir, "completions")
	commands := everyCommand(root)
	for _, cmd := range commands {
		cmd.DisableAutoGenTag = true
		cmd.Long = asMarkdown(cmp.Or(cmd.Long, cmd.Short))
	}
	if err := errors.Join(
		os.MkdirAll(man, 0o755), os.MkdirAll(completions, 0o755),
		doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "wgft", Manual: "wgft manual"}, man),
		root.GenBashCompletionFileV2(filepath.Join(completions, "wgft.bash"), true),
		root.GenZshCompletionFile(filepath.Join(completions, "_wgft")),
		root.GenFishCompletionFile(filepath.Join(completions, "wgft.fish"), true),
		root.GenPowerShellCompletionFileWithDesc(filepath.Join(completions, "wgft.ps1")),
	); err != nil {
		t.Fatal(err)
	}
	for _, cmd := range commands {
		page, err := os.ReadFile(filepath.Join(man, strings.ReplaceAll(cmd.CommandPath(), " ", "-")+".1"))
		if err != nil || !bytes.Contains(page, []byte(".SH SYNOPSIS")) || !bytes.Contains(page, []byte("--state-dir")) {
			t.Errorf("the page of %q is not whole: %v\n%s", cmd.CommandPath(), err, page)
		}
	}
}

func everyCommand(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			all = append(all, everyCommand(child)...)
		}
	}
	return all
}

var asMarkdown = strings.NewReplacer("*", `\*`, "<", `\<`).Replace
