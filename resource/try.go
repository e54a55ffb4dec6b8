package resource

// TryAcquire returns what Acquire would, and takes and counts nothing.
func (l *Listener) TryAcquire() (Refusal, bool) {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	return l.pool.checkLocked(l.ruleID)
}
