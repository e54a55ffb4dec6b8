package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/internal/store"
)

// editTimeout bounds a change, with its wait for other nodes' turns.
const editTimeout = 20 * time.Second

// List returns the entities of a kind, from every source.
func (d *Daemon) List(kind config.Kind) []config.Listed { return d.running.Load().state.List(kind) }

// Change adds, alters or removes one stored entity.
func (d *Daemon) Change(ctx context.Context, change admin.Change) (admin.Applied, error) {
	var before *config.State
	applied, after, err := d.edit(ctx, func(now *running, edit *storeEdit) error {
		before = now.state
		return edit.change(now.state, change)
	})
	if _, invalid := errors.AsType[*config.Error](err); invalid && change.Verb == admin.Remove {
		return applied, fmt.Errorf("cannot remove %s %q: %w", change.Kind, change.Name, err)
	} else if err != nil {
		return applied, err
	}
	d.log.Info(fmt.Sprintf("%s %s %q through the admin API", change.Kind, change.Verb, change.Name))
	applied.Warnings = without(applied.Warnings, before.Warnings)
	for rule := range applied.Pending {
		if change.Kind != config.KindRule || rule != change.Name {
			delete(applied.Pending, rule)
		}
	}
	switch {
	case change.Verb == admin.Remove:
	case change.Kind == config.KindPeer:
		applied.Profile = after.profile(after.state.Peers[change.Name].Addrs())
	case change.Kind == config.KindRule && d.servedElsewhere(after, change.Name) != "":
		applied.Warnings = append(applied.Warnings, fmt.Sprintf("rule %s: %s", change.Name, d.servedElsewhere(after, change.Name)))
	case change.Kind == config.KindRule:
		applied.Warnings = append(applied.Warnings, d.awaitAgent(ctx, after, change.Name)...)
	}
	return applied, nil
}

// edit is the one way to change the store. Writers take turns, on every node, and
// each plans from the latest state. The store is written after the new state has
// been prepared and before it is committed, so what the store holds is valid, and
// a change that the store refuses does not happen. It returns what was running
// when it finished.
func (d *Daemon) edit(ctx context.Context, plan func(now *running, edit *storeEdit) error) (admin.Applied, *running, error) {
	asked := time.Now()
	d.changing.Lock()
	defer d.changing.Unlock()
	if d.replica.awayAt.After(asked) { // those who queued behind a time-out do not each wait for their own
		return admin.Applied{}, d.running.Load(), notNow(d.replica.away)
	}
	// A client that leaves must not leave it unknown whether the write happened.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), editTimeout)
	defer cancel()
	applied, err := d.takeTurn(ctx, plan)
	if errors.Is(err, store.ErrAway) {
		d.replica.away, d.replica.awayAt = err, time.Now()
		err = notNow(err)
	}
	return applied, d.running.Load(), err
}

func notNow(away error) error {
	if errors.Is(away, store.ErrInDoubt) {
		return admin.Errorf(http.StatusServiceUnavailable, "%v; look again once it is back", away)
	}
	return admin.Errorf(http.StatusServiceUnavailable, "nothing was changed: %v; flows and known peers go on, so try again once it is back", away)
}

func (d *Daemon) takeTurn(ctx context.Context, plan func(now *running, edit *storeEdit) error) (admin.Applied, error) {
	turn, err := d.disk.store.Edit(ctx, d.replica.at())
	if err != nil {
		return admin.Applied{}, err
	}
	defer turn.End()
	if err := d.catchUp(turn.Missed); err != nil {
		return admin.Applied{}, err
	}
	if fault := d.replica.heldFault(); fault != nil {
		return admin.Applied{}, admin.Errorf(http.StatusConflict, "nothing was changed: %v", fault)
	}
	now := d.running.Load()
	edit := storeEdit{stored: now.stored}
	if err := plan(now, &edit); err != nil || len(edit.rows) == 0 {
		return admin.Applied{}, err
	}
	return d.applyRows(edit.rows, func() error { return d.commit(ctx, turn, edit.rows) })
}

func (d *Daemon) commit(ctx context.Context, turn *store.Edit, rows []store.Entity) error {
	made, err := turn.Commit(ctx, rows)
	if err == nil {
		d.replica.revision.Store(&made.To)
	}
	return err
}

// change makes an API call's change, and what follows from it for other entities.
func (e *storeEdit) change(state *config.State, change admin.Change) (err error) {
	source, declared := state.Source(change.Kind, change.Name)
	switch {
	case source == config.BuiltIn && change.Verb == admin.Remove:
		return admin.Errorf(http.StatusBadRequest, "%s %q is built in; to close it, run \"wgft %[1]s set %[2]s --via block\"", change.Kind, change.Name)
	case source == config.BuiltIn && change.Verb == admin.Set:
		// The store's copy takes the place of the built-in one.
		implied := state.Rules[change.Name]
		change.Verb = admin.Add
		change.Entity = config.Entity{Kind: change.Kind, Name: change.Name, Settings: config.SettingsOf(implied)}.Patched(change.Settings)
	case declared && source == config.PanelName:
		return admin.Errorf(http.StatusBadRequest, "%s %q is declared by panel; change it in the panel", change.Kind, change.Name)
	case declared && source != storeOrigin && source != config.BuiltIn:
		return admin.Errorf(http.StatusBadRequest, "%s %q is declared by %s; change it there and run \"wgft reload\"", change.Kind, change.Name, source)
	case change.Kind == config.KindUser && change.Verb == admin.Remove:
		e.removeWhatUserHas(state, change.Name)
	case change.Kind == config.KindPeer && change.Verb != admin.Remove:
		if change, err = e.completePeer(state, change); err != nil {
			return err
		}
	}
	return e.make(change)
}

// A storeEdit collects the rows that a change writes. It names each entity once.
type storeEdit struct {
	stored storedEntities // before the change
	rows   []store.Entity
}

func (e *storeEdit) make(change admin.Change) error {
	entity := config.Entity{Kind: change.Kind, Name: change.Name}
	was := e.stored[entityKey{change.Kind, change.Name}]
	switch {
	case was != nil && change.Verb == admin.Add:
		return admin.Errorf(http.StatusConflict, "%s %q exists; change it with \"wgft %[1]s set\"", change.Kind, change.Name)
	case was == nil && change.Verb != admin.Add:
		return admin.Errorf(http.StatusNotFound, "the store has no %s %q; \"wgft %[1]s ls\" lists them, and \"wgft %[1]s add\" makes one", change.Kind, change.Name)
	case change.Verb == admin.Remove:
		e.rows = append(e.rows, removal(was.row))
		return nil
	case was != nil:
		entity, _ = parseRow(was.row) // it has been read once
	}
	if err := e.write(change.Kind, change.Name, entity.Patched(change.Settings).Settings); err != nil {
		return err
	}
	if change.Kind == config.KindRoute || change.Before != "" {
		return e.placeRoute(change.Before)
	}
	return nil
}

// placeRoute gives the last row its place, and adds a row for each route that it moves.
func (e *storeEdit) placeRoute(before string) error {
	row := e.rows[len(e.rows)-1]
	e.rows = e.rows[:len(e.rows)-1]
	routes := e.stored.routes()
	find := func(name string) int {
		return slices.IndexFunc(routes, func(r *storedEntity) bool { return r.row.Name == name })
	}
	at := find(row.Name)
	if at >= 0 {
		routes = slices.Delete(routes, at, at+1)
	} else {
		at = len(routes)
	}
	if before != "" {
		if at = find(before); at < 0 || row.Kind != string(config.KindRoute) {
			return admin.Errorf(http.StatusBadRequest, "before: want the name of another stored route, not %q; the file's routes always come first", before)
		}
	}
	for i, route := range slices.Insert(routes, at, &storedEntity{row: row}) {
		if moved := route.row; moved.Position != i+1 {
			moved.Position = i + 1
			e.rows = append(e.rows, moved)
		}
	}
	return nil
}

// write adds an entity, or replaces the one of its name.
func (e *storeEdit) write(kind config.Kind, name string, settings config.Settings) error {
	body, err := config.Entity{Kind: kind, Name: name}.Patched(settings).Body()
	e.rows = append(e.rows, store.Entity{Kind: string(kind), Name: name, Body: string(body)})
	return err
}

// drop removes the stored entities of a kind whose names match.
func (e *storeEdit) drop(kind config.Kind, matches func(name string) bool) {
	for key, entity := range e.stored {
		if key.kind == kind && matches(key.name) {
			e.rows = append(e.rows, removal(entity.row))
		}
	}
}
