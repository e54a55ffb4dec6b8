package daemon

import (
	"bytes"
	"io"
	"log"
	"strings"
	"testing"
	"testing/synctest"
)

func TestALogThatNobodyReadsBlocksNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		c := newConsole(writer)
		log := newLogger(c, false)
		log.Info("two\nlines\x1b[2J")
		synctest.Wait()
		for range cap(c.lines) + 7 {
			log.Info("more")
		}
		go func() {
			c.close()
			writer.Close()
		}()
		text, _ := io.ReadAll(reader)
		lines := strings.Split(strings.TrimSpace(string(text)), "\n")
		first, last := lines[0], lines[len(lines)-1]
		if len(lines) != cap(c.lines)+2 || !strings.HasSuffix(first, `INFO two\nlines\x1b[2J`) || !strings.HasPrefix(last, "7 lines") {
			t.Errorf("%d lines, from %q to %q", len(lines), first, last)
		}
	})
}

func TestALibrarysLinesAreLoggedButNotAnOrigins(t *testing.T) {
	var out bytes.Buffer
	c := newConsole(&out)
	standard := log.New(libraryLog{newLogger(c, true)}, "", 0)
	standard.Printf("Unsolicited response received on idle HTTP channel starting with %q", "spam")
	standard.Print("http: panic serving")
	c.close()
	if got := out.String(); !strings.HasSuffix(got, "WARN http: panic serving\n") || strings.Contains(got, "spam") {
		t.Errorf("the log is %q", got)
	}
}
