// Package store keeps what must outlive the daemon: the entities that the API
// adds, and the ledger's traffic.
//
// The schema is a series of numbered migrations, and the number of the last is
// the store's format. Every query and migration is written for both SQLite and
// PostgreSQL; only opening is particular to one of them.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"

	"github.com/pressly/goose/v3"
)

// Format is the newest format that this release reads and the one it writes.
const Format = 1

const formatTable = "wgft_format"

// The reasons for which Open refuses a store and leaves it as it is.
var (
	ErrDamaged = errors.New("is damaged or is not a wgft store")
	ErrNewer   = errors.New("was written by a newer release of wgft")
)

//go:embed migrations/*.sql
var migrations embed.FS

// Store is an open store. It is safe for concurrent use.
type Store struct {
	db   *sql.DB
	name string // for errors
}

// Close closes the store.
func (s *Store) Close() error { return s.describe("close", s.db.Close()) }

func (s *Store) migrate(ctx context.Context, dialect goose.Dialect) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, s.db, files,
		goose.WithTableName(formatTable), goose.WithDisableGlobalRegistry(true))
	if err == nil {
		_, err = provider.Up(ctx)
	}
	return s.describe("upgrade", err)
}

// snapshot makes all the queries of a transaction see one moment.
var snapshot = &sql.TxOptions{ReadOnly: true, Isolation: sql.LevelRepeatableRead}

// transact runs body in one transaction.
func (s *Store) transact(ctx context.Context, options *sql.TxOptions, body func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, options)
	if err != nil {
		return err
	}
	if err := body(tx); err != nil {
		_ = tx.Rollback() // body's error is the one that explains
		return err
	}
	return tx.Commit()
}

func (s *Store) describe(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("store %s: %s: %w", s.name, doing, err)
}

// collect runs a query and reads each row into the fields of a new T.
func collect[T any](ctx context.Context, tx *sql.Tx, fields func(*T) []any, query string, args ...any) ([]T, error) {
	rows, err := tx.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		var item T
		if err := rows.Scan(fields(&item)...); err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, rows.Err()
}
