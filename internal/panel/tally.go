package panel

import (
	"maps"
	"sync"

	"github.com/wgft/wgft/meter"
)

// usage is payload bytes, up and then down, as the panel takes them.
type usage [2]uint64

func (u usage) total() uint64 { return u[meter.Up] + u[meter.Down] }

// A tally knows the bytes that the panel has not been told of.
type tally struct {
	mu sync.Mutex
	// counters keeps those of removed users, whose flows take a moment to end.
	counters map[ID]*meter.UserCounter
	// carried is from before this process.
	carried map[ID]usage
}

// watch bills a user, from now on and for good, for all that their counter has not reported.
func (t *tally) watch(users []User, counter func(ID) *meter.UserCounter) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, user := range users {
		if t.counters[user.ID] == nil {
			if c := counter(user.ID); c != nil {
				t.counters[user.ID] = c
			}
		}
	}
}

func (t *tally) unreported() map[ID]usage {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := make(map[ID]usage, len(t.carried))
	maps.Copy(all, t.carried)
	for id, counter := range t.counters {
		if up, down := counter.Unreported(); up+down > 0 {
			all[id] = usage{all[id][meter.Up] + up, all[id][meter.Down] + down}
		}
	}
	return all
}

// commit takes off users' entries of an earlier unreported, and keeps what they have moved since.
func (t *tally) commit(report map[ID]usage) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, sent := range report {
		if counter := t.counters[id]; counter != nil {
			counter.CommitReported(sent[meter.Up]-t.carried[id][meter.Up], sent[meter.Down]-t.carried[id][meter.Down])
		}
		delete(t.carried, id)
	}
}

func totalOf(report map[ID]usage) (bytes uint64) {
	for _, u := range report {
		bytes += u.total()
	}
	return bytes
}
