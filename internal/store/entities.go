package store

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
)

// Entity is something that the API added: a user, group, route, rule and so on.
// Kind and Name identify it; what Body means is the caller's business.
type Entity struct {
	Kind     string
	Name     string
	Position int    // its order within Kind
	Body     []byte // JSON
}

// Entities returns every entity, by kind, position and name.
func (s *Store) Entities(ctx context.Context) (entities []Entity, err error) {
	err = s.transact(ctx, snapshot, func(tx *sql.Tx) (err error) {
		entities, err = collect(ctx, tx, func(e *Entity) []any { return []any{&e.Kind, &e.Name, &e.Position, &e.Body} },
			`SELECT kind, name, position, body FROM entities`)
		return err
	})
	// Sorted here because databases disagree about the order of text.
	slices.SortFunc(entities, func(a, b Entity) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Position, b.Position), cmp.Compare(a.Name, b.Name))
	})
	return entities, s.describe("read entities", err)
}

// ChangeEntities removes some entities, by kind and name, and then adds or
// replaces others: all of it, or nothing.
func (s *Store) ChangeEntities(ctx context.Context, put, remove []Entity) error {
	return s.describe("write entities", s.transact(ctx, nil, func(tx *sql.Tx) error {
		for _, e := range remove {
			if _, err := tx.ExecContext(ctx, `DELETE FROM entities WHERE kind = $1 AND name = $2`, e.Kind, e.Name); err != nil {
				return err
			}
		}
		for _, e := range put {
			if !json.Valid(e.Body) {
				return fmt.Errorf("the body of %s %q is not JSON", e.Kind, e.Name)
			}
			if _, err := tx.ExecContext(ctx, `
				INSERT INTO entities (kind, name, position, body) VALUES ($1, $2, $3, $4)
				ON CONFLICT (kind, name) DO UPDATE SET position = excluded.position, body = excluded.body`,
				e.Kind, e.Name, e.Position, string(e.Body)); err != nil {
				return err
			}
		}
		return nil
	}))
}
