package meter

// TryQueue reports whether a new stream of the user would have to wait for a run
// slot, with ErrQueueFull if it could not. It takes nothing.
func (u *UserCounter) TryQueue() (waits bool, err error) {
	u.tree.lock()
	defer u.tree.unlock()
	if u.node.fullAt() == nil {
		return false, nil
	}
	return true, u.node.queueFull()
}

// queueFull says which level over n has no room for another waiting flow, if one has none.
func (n *node) queueFull() error {
	for m := range n.capped {
		l := &m.limits
		if queued := m.runs.queued; l.QueueLength > 0 && queued >= l.QueueLength ||
			l.QueueLength == 0 && queued/defaultQueuePerSlot >= l.MaxActive {
			return &queueError{kind: ErrQueueFull, account: m.account, maxActive: l.MaxActive, queued: queued}
		}
	}
	return nil
}
