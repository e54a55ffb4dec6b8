package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"time"

	"github.com/wgft/wgft/internal/statedir"
	"github.com/wgft/wgft/relay"
)

// A keptName is a relay.NamedAddr in the state directory. Clients keep using an
// address across a restart, and a route by name must still know it.
type keptName struct {
	User    string     `json:"user"`
	Name    string     `json:"name"`
	Addr    netip.Addr `json:"addr"`
	Expires time.Time  `json:"expires"`
}

func (d *Daemon) restoreNames() {
	if d.disk.dir == nil {
		return
	}
	var kept []keptName
	text, err := os.ReadFile(d.disk.dir.DNSAnswers())
	if err == nil {
		err = json.Unmarshal(text, &kept)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		d.log.Warn("cannot read " + d.disk.dir.DNSAnswers() + ", so routes by name will miss until clients ask again: " + err.Error())
	}
	names := make([]relay.NamedAddr, len(kept))
	for i, name := range kept {
		names[i] = relay.NamedAddr(name)
	}
	d.path.RestoreNames(names)
}

// keepNames writes the answers within a second of a change, and once more when
// ctx ends. With very many it writes less often, to spend 1% of the time at most.
func (d *Daemon) keepNames(ctx context.Context, kept uint64) {
	pause, failing := time.Second, false
	for running := true; running; {
		running = sleep(ctx, pause)
		version := d.path.NamesVersion()
		if version == kept {
			continue
		}
		start := time.Now()
		size, err := d.writeNames()
		if pause = time.Second; size > 1<<16 {
			pause = max(pause, 100*time.Since(start))
		}
		if err == nil {
			kept = version
		} else if !failing {
			d.log.Warn("DNS answers will not survive a restart: " + err.Error())
		}
		failing = err != nil
	}
}

func (d *Daemon) writeNames() (size int, err error) {
	names := d.path.Names()
	kept := make([]keptName, len(names))
	for i, name := range names {
		kept[i] = keptName(name)
	}
	text, err := json.Marshal(kept)
	if err != nil {
		return 0, err
	}
	return len(text), statedir.WriteFile(d.disk.dir.DNSAnswers(), text)
}
