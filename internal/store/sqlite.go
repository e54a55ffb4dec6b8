package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// FileName is the store's name in the state directory.
const FileName = "wgft.db"

const (
	// With a write-ahead log, reading usage never holds up a flush.
	writeOptions   = "_txlock=immediate&_pragma=busy_timeout(1000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)"
	maxConnections = 4
)

// Open opens the SQLite store at path, making or upgrading it as needed. One
// that is damaged or too new is refused with ErrDamaged or ErrNewer before
// anything is written to it.
func Open(ctx context.Context, path string) (*Store, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	s := &Store{name: path}
	// Entities hold passwords, and SQLite gives its side files this file's mode.
	// An existing file is not opened: closing it would drop this process's locks.
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	switch {
	case err == nil:
		err = s.describe("create", file.Close())
	case errors.Is(err, fs.ErrExist):
		err = s.inspect(ctx)
	default:
		err = s.describe("create", err)
	}
	if err != nil {
		return nil, err
	}
	if s.db, err = sql.Open("sqlite", fileURI(path, writeOptions)); err != nil {
		return nil, s.describe("open", err)
	}
	s.db.SetMaxOpenConns(maxConnections)
	if err := s.migrate(ctx, goose.DialectSQLite3); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func fileURI(path, options string) string {
	// A Windows path starts with its drive, which a URI must not take for a host.
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: options}
	return uri.String()
}

// inspect checks an existing file through a connection that cannot change it.
func (s *Store) inspect(ctx context.Context) error {
	options := "mode=ro&_pragma=busy_timeout(5000)"
	if _, err := os.Stat(s.name + "-wal"); errors.Is(err, fs.ErrNotExist) {
		options += "&immutable=1" // or even a reader leaves side files behind
	}
	db, err := sql.Open("sqlite", fileURI(s.name, options))
	if err != nil {
		return s.describe("open", err)
	}
	defer db.Close()

	format, fault, err := examine(ctx, db)
	if info, err := os.Stat(s.name); err == nil && info.Size() == 1 {
		fault = "it holds one byte" // which SQLite takes for empty, and overwrites
	}
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		switch failure.Code() & 0xff {
		case sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR:
			fault = failure.Error()
		}
	}
	switch {
	case format > Format:
		return fmt.Errorf("store %s %w (format %d; this one reads up to %d) and was left untouched: upgrade wgft, or use another state directory",
			s.name, ErrNewer, format, Format)
	case fault != "":
		return fmt.Errorf("store %s %w (%.200q) and was left untouched: restore it from a backup, or move it away to start empty",
			s.name, ErrDamaged, fault)
	}
	return s.describe("open", err)
}

// examine returns a database's format, and what is wrong with it if anything.
func examine(ctx context.Context, db *sql.DB) (format int64, fault string, err error) {
	var tables int
	if err := db.QueryRowContext(ctx, `SELECT count(*) FROM sqlite_schema`).Scan(&tables); err != nil || tables == 0 {
		return 0, "", err
	}
	if err := db.QueryRowContext(ctx, `SELECT coalesce(max(version_id), 0) FROM `+formatTable).Scan(&format); err != nil {
		return 0, "", err
	}
	if format == Format {
		if _, err := db.ExecContext(ctx, `SELECT 1 FROM entities, traffic, writers LIMIT 0`); err != nil {
			return format, "", err
		}
	}
	if err := db.QueryRowContext(ctx, `PRAGMA quick_check(1)`).Scan(&fault); err != nil || fault == "ok" {
		return format, "", err
	}
	return format, fault, nil
}
