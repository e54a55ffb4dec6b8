package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/internal/store"
)

const storeOrigin = "store"

// A storedEntity is an entity that the API added, and its place among its kind.
type storedEntity struct {
	config.Entity
	position int
}

func (d *Daemon) readStored(ctx context.Context) ([]storedEntity, error) {
	if d.disk.store == nil {
		return nil, nil
	}
	rows, err := d.disk.store.Entities(ctx)
	if err != nil {
		return nil, err
	}
	stored := make([]storedEntity, len(rows))
	for i, row := range rows {
		stored[i].position = row.Position
		if stored[i].Entity, err = config.ParseEntity(config.Kind(row.Kind), row.Name, row.Body); err != nil {
			return nil, fmt.Errorf("store in %s: %w", d.disk.dir.Path, err)
		}
	}
	return stored, nil
}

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
	case change.Kind == config.KindRule:
		applied.Warnings = append(applied.Warnings, d.awaitAgent(ctx, after, change.Name)...)
	}
	return applied, nil
}

// edit is the one way to change the store. The store is written after the new
// state has been prepared and before it is committed, so what the store holds is
// valid, and a change that the store refuses does not happen. It returns what
// was running when it finished.
func (d *Daemon) edit(ctx context.Context, plan func(now *running, edit *storeEdit) error) (admin.Applied, *running, error) {
	d.changing.Lock()
	defer d.changing.Unlock()
	now := d.running.Load()
	edit := storeEdit{entities: slices.Clone(now.stored)}
	if err := plan(now, &edit); err != nil || len(edit.put)+len(edit.remove) == 0 {
		return admin.Applied{}, now, err
	}
	applied, err := d.applyEdit(ctx, now.sources, edit)
	return applied, d.running.Load(), err
}

func (d *Daemon) applyEdit(ctx context.Context, from sources, edit storeEdit) (admin.Applied, error) {
	from.stored = edit.entities
	return d.apply(from, func() error {
		// A client that leaves must not leave it unknown whether the write happened.
		return d.disk.store.ChangeEntities(context.WithoutCancel(ctx), edit.put, edit.remove)
	})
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

// A storeEdit is the stored entities after a change, and the rows that differ.
type storeEdit struct {
	entities    []storedEntity
	put, remove []store.Entity
}

func (e *storeEdit) find(kind config.Kind, name string) int {
	return slices.IndexFunc(e.entities, func(s storedEntity) bool { return s.Kind == kind && s.Name == name })
}

func (e *storeEdit) make(change admin.Change) error {
	entity := storedEntity{Entity: config.Entity{Kind: change.Kind, Name: change.Name}}
	at := e.find(change.Kind, change.Name)
	switch {
	case at >= 0 && change.Verb == admin.Add:
		return admin.Errorf(http.StatusConflict, "%s %q exists; change it with \"wgft %[1]s set\"", change.Kind, change.Name)
	case at < 0 && change.Verb != admin.Add:
		return admin.Errorf(http.StatusNotFound, "the store has no %s %q; \"wgft %[1]s ls\" lists them, and \"wgft %[1]s add\" makes one", change.Kind, change.Name)
	case at < 0:
		at = len(e.entities)
	default:
		entity = e.entities[at]
		e.entities = slices.Delete(e.entities, at, at+1)
	}
	if change.Verb == admin.Remove {
		e.remove = append(e.remove, store.Entity{Kind: string(change.Kind), Name: change.Name})
		return nil
	}
	if change.Before != "" {
		if at = e.find(config.KindRoute, change.Before); at < 0 || change.Kind != config.KindRoute {
			return admin.Errorf(http.StatusBadRequest, "before: want the name of another stored route, not %q; the file's routes always come first", change.Before)
		}
	}
	entity.Entity = entity.Patched(change.Settings)
	e.entities = slices.Insert(e.entities, at, entity)
	return e.collect(at)
}

// write adds an entity, or replaces the one of its name.
func (e *storeEdit) write(kind config.Kind, name string, settings config.Settings) error {
	at := e.find(kind, name)
	if at < 0 {
		at, e.entities = len(e.entities), append(e.entities, storedEntity{})
	}
	e.entities[at].Entity = config.Entity{Kind: kind, Name: name}.Patched(settings)
	return e.collect(at)
}

// drop removes the stored entities of a kind whose names match.
func (e *storeEdit) drop(kind config.Kind, matches func(name string) bool) {
	e.entities = slices.DeleteFunc(e.entities, func(s storedEntity) bool {
		gone := s.Kind == kind && matches(s.Name)
		if gone {
			e.remove = append(e.remove, store.Entity{Kind: string(kind), Name: s.Name})
		}
		return gone
	})
}

// collect numbers the routes, and notes the row of the changed entity and of each route that moved.
func (e *storeEdit) collect(changed int) error {
	routes := 0
	for i := range e.entities {
		entity, position := &e.entities[i], 0
		if entity.Kind == config.KindRoute {
			routes++
			position = routes
		}
		if i == changed || entity.position != position {
			body, err := entity.Body()
			if err != nil {
				return err
			}
			entity.position = position
			e.put = append(e.put, store.Entity{Kind: string(entity.Kind), Name: entity.Name, Position: position, Body: body})
		}
	}
	return nil
}
