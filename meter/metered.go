package meter

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// Metered is a connection to a destination whose bytes go through a Gate: writes
// are Up and reads are Down. Deadlines cover the wait at the gate, and one that
// passes loses no bytes. When the gate's lease ends the connection is closed, and
// calls fail with the lease's cause.
type Metered struct {
	net.Conn
	gate         *Gate
	stopWatching func() bool
	deadlines    [2]deadline

	writeMu sync.Mutex

	readMu  sync.Mutex
	held    []byte // read from Conn, and not yet through the gate
	heldErr error  // what came with them
}

// NewMetered wraps conn. Closing the result closes both conn and gate.
func NewMetered(conn net.Conn, gate *Gate) *Metered {
	return &Metered{
		Conn:         conn,
		gate:         gate,
		stopWatching: context.AfterFunc(gate.lease, func() { _ = conn.Close() }),
	}
}

// Read reads first and passes the gate afterwards, so an idle connection holds no grant.
func (m *Metered) Read(p []byte) (int, error) {
	m.readMu.Lock()
	defer m.readMu.Unlock()
	if err := m.gate.refusal(); err != nil {
		return 0, err
	}
	ready, fromConn := m.held[:min(len(m.held), len(p))], len(m.held) == 0
	if fromConn {
		n, err := m.Conn.Read(p)
		if n == 0 {
			return 0, m.explain(err)
		}
		ready, m.heldErr = p[:n], err
	}
	n, err := m.gate.passStream(Down, len(ready), m.deadlines[Down].passed())
	m.gate.Charge(Down, n)
	if fromConn {
		m.held = append([]byte(nil), ready[n:]...)
	} else {
		m.held = m.held[copy(p, ready[:n]):]
	}
	if err == nil && len(m.held) == 0 {
		m.held, err = nil, m.explain(m.heldErr)
	}
	return n, err
}

// Write writes p in as many grants as it takes.
func (m *Metered) Write(p []byte) (written int, err error) {
	m.writeMu.Lock()
	defer m.writeMu.Unlock()
	for written < len(p) {
		granted, err := m.gate.passStream(Up, len(p)-written, m.deadlines[Up].passed())
		if err != nil {
			return written, err
		}
		n, err := m.Conn.Write(p[written : written+granted])
		m.gate.Refund(Up, granted-n)
		m.gate.Charge(Up, n)
		written += n
		if err != nil {
			return written, m.explain(err)
		}
	}
	return written, nil
}

// CloseWrite half-closes the connection without waiting at the gate. It returns
// errors.ErrUnsupported if the wrapped one cannot.
func (m *Metered) CloseWrite() error {
	if conn, ok := m.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Close closes the connection and the gate.
func (m *Metered) Close() error {
	m.gate.Close()
	for _, dir := range directions {
		m.deadlines[dir].set(time.Time{})
	}
	if !m.stopWatching() && m.gate.lease.Err() != nil {
		return nil // the lease's end has closed it
	}
	return m.Conn.Close()
}

// SetDeadline sets both deadlines.
func (m *Metered) SetDeadline(t time.Time) error {
	m.deadlines[Up].set(t)
	m.deadlines[Down].set(t)
	return m.Conn.SetDeadline(t)
}

// SetReadDeadline bounds reads and their waits at the gate.
func (m *Metered) SetReadDeadline(t time.Time) error {
	m.deadlines[Down].set(t)
	return m.Conn.SetReadDeadline(t)
}

// SetWriteDeadline bounds writes and their waits at the gate.
func (m *Metered) SetWriteDeadline(t time.Time) error {
	m.deadlines[Up].set(t)
	return m.Conn.SetWriteDeadline(t)
}

// explain replaces the error of a connection that the lease's end closed.
func (m *Metered) explain(err error) error {
	if err != nil && !errors.Is(err, io.EOF) && m.gate.lease.Err() != nil {
		return context.Cause(m.gate.lease)
	}
	return err
}

// deadline is a channel that closes at a time which can be changed.
type deadline struct {
	mu      sync.Mutex
	timer   *time.Timer
	expired chan struct{}
}

func (d *deadline) passed() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.expired == nil {
		d.expired = make(chan struct{})
	}
	return d.expired
}

func (d *deadline) set(t time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if fired := d.timer != nil && !d.timer.Stop(); fired || d.expired == nil {
		d.expired = make(chan struct{})
	}
	d.timer = nil
	if expired := d.expired; !t.IsZero() {
		d.timer = time.AfterFunc(time.Until(t), func() { close(expired) })
	}
}
