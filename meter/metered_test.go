package meter

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/nettest"
)

func TestMeteredIsAConn(t *testing.T) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		user := NewUserCounter(500 * mb)
		a, b := net.Pipe()
		near, far := NewMetered(a, NewGate(context.Background(), user)), NewMetered(b, NewGate(context.Background(), user))
		return near, far, func() { near.Close(); far.Close() }, nil
	})
}

func TestMeteredLosesNothingAroundDeadlines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := net.Pipe()
		g := NewGate(t.Context(), NewUserCounter(10_000))
		conn := NewMetered(a, g)
		defer conn.Close()
		sent := make([]byte, 100_000)
		rand.Read(sent)
		go func() { _, _ = b.Write(sent); b.Close() }()

		var got []byte
		timeouts, buf := 0, make([]byte, 30_000)
		for {
			_ = conn.SetReadDeadline(time.Now().Add(150 * time.Millisecond))
			n, err := conn.Read(buf)
			got = append(got, buf[:n]...)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				timeouts++
			} else if err != nil {
				break
			}
		}
		if _, down := g.Totals(); !bytes.Equal(got, sent) || down != 100_000 || timeouts == 0 {
			t.Errorf("read %d bytes and billed %d, with %d timeouts", len(got), down, timeouts)
		}
	})
}

func TestMeteredWriteIsLimitedAndAFailedOneIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := net.Pipe()
		g := NewGate(t.Context(), NewUserCounter(10_000))
		conn := NewMetered(a, g)
		defer conn.Close()
		go func() { _, _ = io.CopyN(io.Discard, b, 30_001); b.Close() }()
		start := time.Now()
		_, _ = conn.Write(make([]byte, 30_000))
		_, _ = conn.Write([]byte{1})
		took(t, start, 2*time.Second)
		_, err := conn.Write(make([]byte, 1000))
		if up, _ := g.Totals(); err == nil || up != 30_001 {
			t.Errorf("billed %d after %v", up, err)
		}
	})
}

func TestMeteredEndsAParkedReadWithTheCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		retired := errors.New("retired")
		lease, cancel := context.WithCancelCause(t.Context())
		silent, _ := net.Pipe()
		conn := NewMetered(silent, NewGate(lease, NewUserCounter(0)))
		time.AfterFunc(time.Hour, func() { cancel(retired) })
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, retired) {
			t.Errorf("error = %v, want the lease's cause", err)
		}
		if err := conn.Close(); err != nil {
			t.Error(err)
		}
	})
}
