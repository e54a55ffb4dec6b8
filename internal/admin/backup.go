package admin

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

const backupPath = "store/backup"

// A backupHeader is the line before a backup's bytes. The status line cannot
// carry the verdict: a large store takes longer than a client waits for one.
type backupHeader struct {
	Size  int64  `json:"size"`
	Error string `json:"error,omitempty"`
}

// WithBackup adds the route of "wgft store backup" to a handler. A backup holds
// every secret of the store, so only the admin socket has it. backUp makes one,
// and either calls send or fails.
func WithBackup(api http.Handler, backUp func(ctx context.Context, send func(size int64, file io.Reader)) error) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", api)
	mux.HandleFunc("GET "+prefix+backupPath, func(w http.ResponseWriter, r *http.Request) {
		// A client that has left needs no answer, and one that gets too few bytes says so.
		w.Header().Set("Content-Type", "application/octet-stream")
		_ = http.NewResponseController(w).Flush()
		if err := backUp(r.Context(), func(size int64, file io.Reader) {
			_ = json.NewEncoder(w).Encode(backupHeader{Size: size})
			_, _ = io.Copy(w, file)
		}); err != nil {
			_ = json.NewEncoder(w).Encode(backupHeader{Error: err.Error()})
		}
	})
	return mux
}

// Backup writes one moment of the daemon's store to w, as a SQLite file.
func (c *Client) Backup(ctx context.Context, w io.Writer) error {
	body, err := c.open(ctx, "GET", backupPath, nil)
	if err != nil {
		return err
	}
	defer body.Close()
	var header backupHeader
	reader := bufio.NewReader(body)
	line, err := reader.ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, &header)
	}
	if header.Error != "" {
		return errors.New(header.Error)
	}
	if err == nil {
		_, err = io.CopyN(w, reader, header.Size)
	}
	if err != nil {
		return fmt.Errorf("the backup was cut short: %w", err)
	}
	return nil
}
