package main

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "add new promises to testdata/promises; none is ever removed")

// TestPromises holds what the code offers today against what releases have
// promised, which is in testdata/promises, one promise a line.
func TestPromises(t *testing.T) {
	code := loadProgram(t)
	for name, list := range map[string]func(*testing.T, *promises){
		"api":         code.listAPI,
		"commands":    listCommands,
		"config":      code.listConfigKeys,
		"environment": code.listEnvironment,
		"json":        code.listJSON,
		"metrics":     listMetrics,
		"refusals":    listReasons,
		"routes":      code.listRoutes,
	} {
		t.Run(name, func(t *testing.T) {
			var offered promises
			list(t, &offered)
			if err := offered.holdAgainst(filepath.Join("testdata", "promises", name+".txt"), *update); err != nil {
				t.Error(err)
			}
		})
	}
}

type promises []string

func (p *promises) add(format string, args ...any) { *p = append(*p, fmt.Sprintf(format, args...)) }

// without returns the promises that others lacks, sorted and each once.
func (p promises) without(others promises) promises {
	rest := slices.DeleteFunc(slices.Clone(p), func(line string) bool { return slices.Contains(others, line) })
	slices.Sort(rest)
	return slices.Compact(rest)
}

func (p promises) holdAgainst(file string, record bool) error {
	text, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	made := promises(strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' }))
	var faults []error
	for _, line := range made.without(p) {
		faults = append(faults, fmt.Errorf("removed or changed, which breaks the promise in %s: %s", file, line))
	}
	if record && len(faults) == 0 {
		return errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(strings.Join(p.without(nil), "\n")+"\n"), 0o644))
	}
	for _, line := range p.without(made) {
		faults = append(faults, fmt.Errorf("new; if it can be kept for ever, record it with -update: %s", line))
	}
	return errors.Join(faults...)
}

func TestUpdateAddsPromisesButForgivesNone(t *testing.T) {
	file := filepath.Join(t.TempDir(), "kept.txt")
	for _, step := range []struct {
		offered     promises
		record      bool
		fault, left string
	}{
		{promises{"b int"}, true, "", "b int\n"},
		{promises{"b int", "a int"}, false, "record it with -update: a int", "b int\n"},
		{promises{"b int", "a int"}, true, "", "a int\nb int\n"},
		{promises{"b int", "a int"}, false, "", "a int\nb int\n"},
		{promises{"b int"}, false, "breaks the promise", "a int\nb int\n"},
		{promises{"b int", "a bool"}, true, "breaks the promise", "a int\nb int\n"},
	} {
		err := step.offered.holdAgainst(file, step.record)
		left, _ := os.ReadFile(file)
		if (err == nil) != (step.fault == "") || !strings.Contains(fmt.Sprint(err), step.fault) || string(left) != step.left {
			t.Errorf("%+v: got %v, and the file holds %q", step, err, left)
		}
	}
}
