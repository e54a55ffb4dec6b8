package resource

// Listener is one listening socket's handle on a Pool.
//
//	pending --Accept--> accepting <--Accept / StopAccepting--> retiring
//	                Close, from any state, is final
//
// Its flows count against the budget in every state, and against its rule only
// while it accepts.
type Listener struct {
	pool *Pool

	// Guarded by pool.mu.
	ruleID string
	rule   *rule // nil unless accepting
	flows  int
	closed bool
}

// Listener returns a handle that accepts at once.
func (p *Pool) Listener(ruleID string) *Listener {
	l := p.PendingListener(ruleID)
	l.Accept()
	return l
}

// PendingListener returns a handle that counts as accepting only after Accept,
// so that a port that failed to bind does not shrink the other rules' reserves.
func (p *Pool) PendingListener(ruleID string) *Listener {
	return &Listener{pool: p, ruleID: ruleID}
}

// Acquire takes a slot, or counts one refusal and takes nothing. It works in
// any state, for a connection accepted just before its socket closed.
func (l *Listener) Acquire() (Refusal, bool) {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	refusal, ok := l.pool.checkLocked(l.ruleID)
	if ok {
		l.addFlowsLocked(1)
	} else {
		l.pool.countLocked(refusal)
	}
	return refusal, ok
}

// Release returns a slot. A surplus call does nothing, since a negative count
// would open the guard.
func (l *Listener) Release() {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	if l.flows > 0 {
		l.addFlowsLocked(-1)
	}
}

// Accept makes a pending or retiring listener count towards its rule.
func (l *Listener) Accept() {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	if l.rule == nil && !l.closed {
		l.rule = l.pool.joinLocked(l.ruleID, l.flows)
	}
}

// StopAccepting retires the listener: its flows no longer count against its rule.
func (l *Listener) StopAccepting() {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.stopLocked()
}

// Close retires the listener for good. Its flows stay in the budget until released.
func (l *Listener) Close() {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.stopLocked()
	l.closed = true
}

// SetRule moves the listener, and its flows, to another rule.
func (l *Listener) SetRule(ruleID string) {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	if l.rule != nil && l.ruleID != ruleID {
		l.stopLocked()
		l.rule = l.pool.joinLocked(ruleID, l.flows)
	}
	l.ruleID = ruleID
}

func (l *Listener) stopLocked() {
	if l.rule != nil {
		l.pool.leaveLocked(l.ruleID, l.flows)
		l.rule = nil
	}
}

func (l *Listener) addFlowsLocked(n int) {
	l.flows += n
	l.pool.inUse += n
	if l.rule != nil {
		l.pool.addFlowsLocked(l.rule, n)
	}
}
