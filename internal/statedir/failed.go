package statedir

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const failedStartName = "failed-start.json"

// FailedStart returns the path of the note that a daemon leaves in dir when it cannot start.
func FailedStart(dir string) string { return filepath.Join(dir, failedStartName) }

// LastFailed returns the directory in a default place whose daemon last failed to start, or "".
func LastFailed() (dir string) {
	var latest time.Time
	for _, base := range defaultBases() {
		candidates := []string{base}
		entries, _ := os.ReadDir(base) // a base that is not there has no daemons
		for _, entry := range entries {
			candidates = append(candidates, filepath.Join(base, entry.Name()))
		}
		for _, candidate := range candidates {
			if info, err := os.Stat(FailedStart(candidate)); err == nil && info.ModTime().After(latest) {
				dir, latest = candidate, info.ModTime()
			}
		}
	}
	return dir
}

// Unattended reports whether dir is known to have no daemon that answers.
func Unattended(ctx context.Context, dir string) bool {
	conn, err := Dial(ctx, dir)
	if err == nil {
		conn.Close()
	}
	return err != nil && !errors.Is(err, fs.ErrPermission)
}
