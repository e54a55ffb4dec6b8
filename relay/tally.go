package relay

import "sync"

// A tally counts what each key holds. Keys that hold nothing take no memory.
type tally[K comparable] struct {
	mu   sync.Mutex
	held map[K]int
}

// take adds one for key, unless it holds limit already.
func (t *tally[K]) take(key K, limit int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.held[key] >= limit {
		return false
	}
	if t.held == nil {
		t.held = make(map[K]int)
	}
	t.held[key]++
	return true
}

func (t *tally[K]) give(key K) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.held[key]--; t.held[key] == 0 {
		delete(t.held, key)
	}
}
