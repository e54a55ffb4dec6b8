package store

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/wgft/wgft/meter"
)

var monday = time.Date(2027, 3, 1, 0, 0, 0, 0, time.UTC)

func at(hour int) time.Time { return monday.Add(time.Duration(hour) * time.Hour) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, path string) *Store {
	t.Helper()
	s, err := Open(t.Context(), path)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// onBothDatabases runs test on an empty SQLite store and, if WGFT_TEST_POSTGRES
// holds a server's URL, on a schema of its own there.
func onBothDatabases(t *testing.T, test func(*testing.T, *Store)) {
	t.Run("sqlite", func(t *testing.T) { test(t, open(t, filepath.Join(t.TempDir(), FileName))) })
	t.Run("postgres", func(t *testing.T) {
		url := os.Getenv("WGFT_TEST_POSTGRES")
		if url == "" {
			t.Skip("WGFT_TEST_POSTGRES is not set")
		}
		config, err := pgx.ParseConfig(url)
		must(t, err)
		schema := "test_" + strings.ToLower(rand.Text())
		config.RuntimeParams["search_path"] = schema
		s := &Store{db: stdlib.OpenDB(*config), name: schema}
		defer s.Close()
		_, err = s.db.Exec("CREATE SCHEMA " + schema)
		must(t, err)
		defer func() { _, _ = s.db.Exec("DROP SCHEMA " + schema + " CASCADE") }()
		must(t, s.migrate(t.Context(), goose.DialectPostgres))
		test(t, s)
	})
}

func record(hour int, user string, up, down uint64) Record {
	return Record{
		Hour:  at(hour),
		Usage: meter.Usage{Account: meter.Account{Kind: meter.KindUser, Name: user}, Traffic: meter.Traffic{Up: up, Down: down}},
	}
}

func expectTraffic(t *testing.T, s *Store, fromHour, toHour int, want ...string) {
	t.Helper()
	usage, _, err := s.Traffic(t.Context(), at(fromHour), at(toHour), "")
	must(t, err)
	var got []string
	for _, u := range usage {
		got = append(got, fmt.Sprintf("%s %d %d", u.Account.Name, u.Up, u.Down))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("hours %d to %d hold %q, want %q", fromHour, toHour, got, want)
	}
}

func TestEntities(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, s *Store) {
		entity := func(kind, name string, position int) Entity {
			return Entity{kind, name, position, fmt.Appendf(nil, `{"at": %d}`, position)}
		}
		const odd = `é'; DROP TABLE entities; --`
		must(t, s.ChangeEntities(t.Context(), []Entity{entity("user", odd, 0), entity("route", "a", 1), entity("route", "b", 2), entity("user", "b", 0)}, nil))
		must(t, s.ChangeEntities(t.Context(), []Entity{entity("route", "a", 3)}, []Entity{{Kind: "user", Name: "b"}}))
		if s.ChangeEntities(t.Context(), []Entity{entity("user", "c", 0), {Kind: "user", Name: "bad"}}, []Entity{{Kind: "route", Name: "a"}}) == nil {
			t.Error("a body that is not JSON was stored")
		}
		got, err := s.Entities(t.Context())
		must(t, err)
		if want := []Entity{entity("route", "b", 2), entity("route", "a", 3), entity("user", odd, 0)}; !reflect.DeepEqual(got, want) {
			t.Errorf("entities = %+v", got)
		}
	})
}

func TestRetriedBatchCountsOnce(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, s *Store) {
		first := Batch{"x", 1, []Record{record(0, "a", 1, 1<<40), record(1, "b", 5, 6)}}
		second := Batch{"x", 2, []Record{record(0, "a", 10, 0), record(1, "a", 100, 0)}}
		otherWriter := Batch{"y", 1, []Record{record(1, "b", 50, 60)}}
		for _, b := range []Batch{first, first, second, otherWriter, second, first} {
			must(t, s.AddTraffic(t.Context(), b))
		}
		expectTraffic(t, s, 0, 2, "a 111 1099511627776", "b 55 66")
		expectTraffic(t, s, 0, 1, "a 11 1099511627776")
		expectTraffic(t, s, 2, 3)
		if _, batch, err := s.Traffic(t.Context(), monday, monday, "x"); batch != 2 || err != nil {
			t.Errorf("last batch = %d, %v", batch, err)
		}
	})
}

func TestOldHoursFoldIntoDays(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, s *Store) {
		var records []Record
		for hour := range 72 {
			records = append(records, record(hour, "a", 1, 2))
		}
		batch := Batch{"x", 1, append(records, record(30, "b", 7, 0))}
		must(t, s.AddTraffic(t.Context(), batch))
		folds := 0
		for folded := true; folded; folds++ {
			var err error
			folded, err = s.FoldHour(t.Context(), monday.AddDate(0, 0, 2))
			must(t, err)
			expectTraffic(t, s, 0, 72, "a 72 144", "b 7 0")
		}
		must(t, s.AddTraffic(t.Context(), batch))
		expectTraffic(t, s, 24, 25, "a 24 48", "b 7 0")
		expectTraffic(t, s, 48, 49, "a 1 2")
		var rows int
		must(t, s.transact(t.Context(), snapshot, func(tx *sql.Tx) error { return tx.QueryRow(`SELECT count(*) FROM traffic`).Scan(&rows) }))
		if rows != 2+1+24 || folds != 2*23+1 {
			t.Errorf("%d rows after %d calls", rows, folds)
		}
	})
}
