package proxyrelay

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"
)

func TestAcceptingResumesWhenDescriptorsComeBack(t *testing.T) {
	g := newGateway(t, Rule{})
	var limit syscall.Rlimit
	g.must(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	restore := func() { g.must(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }
	defer restore()
	// The client gets its descriptor first; the proxy then finds none.
	dialer := net.Dialer{Control: func(_, _ string, _ syscall.RawConn) error {
		return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max})
	}}
	conn, err := dialer.Dial("tcp", g.addr.String())
	g.must(err)
	defer conn.Close()
	_, err = io.WriteString(conn, "\x05\x01\x00")
	g.must(err)
	answer := make([]byte, 2)
	g.must(conn.SetReadDeadline(time.Now().Add(100 * time.Millisecond)))
	if _, err := conn.Read(answer); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("with no descriptors: got %q, %v", answer, err)
	}
	restore()
	g.must(conn.SetReadDeadline(time.Now().Add(patience)))
	if _, err := io.ReadFull(conn, answer); string(answer) != "\x05\x00" {
		t.Fatalf("afterwards: got %q, %v", answer, err)
	}
}
