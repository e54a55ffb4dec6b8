package main

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
)

// An end is one of a stream's two sockets. It remembers how it failed, since the
// kernel tells of a reset only once, and of a clean end from then on.
type end struct {
	conn   *net.TCPConn
	reader *bufio.Reader

	broken, sawEOF atomic.Bool
}

func newEnd(conn *net.TCPConn) *end {
	e := &end{conn: conn}
	e.reader = bufio.NewReader(e)
	return e
}

func (e *end) Read(p []byte) (int, error) {
	n, err := e.conn.Read(p)
	return n, e.saw(err)
}

func (e *end) Write(p []byte) (int, error) {
	n, err := e.conn.Write(p)
	return n, e.saw(err)
}

func (e *end) saw(err error) error {
	if errors.Is(err, io.EOF) {
		e.sawEOF.Store(true)
	} else if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		e.broken.Store(true)
	}
	return err
}

func (e *end) reset() {
	_ = e.conn.SetLinger(0) // it fails only once closed
	e.conn.Close()
}
