package doctor

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

// knock sends empty datagrams from the host, and returns the error that the system
// or an ICMP message gives for them. Silence is no error.
func knock(ctx context.Context, to netip.AddrPort, mark uint32) error {
	const knocks, wait = 2, 250 * time.Millisecond
	conn, err := dialUDP(ctx, to, mark)
	if err != nil {
		return bare(err)
	}
	defer conn.Close()
	for range knocks {
		if err = send(conn, nil, wait); !errors.Is(err, os.ErrDeadlineExceeded) {
			return bare(err)
		}
	}
	return nil
}

// send waits for an answer or an error.
func send(conn *net.UDPConn, payload []byte, wait time.Duration) error {
	if _, err := conn.Write(payload); err != nil {
		return err
	}
	_ = conn.SetReadDeadline(time.Now().Add(wait)) // the socket is open
	_, err := conn.Read(make([]byte, 1<<16))
	return err
}

func dialUDP(ctx context.Context, to netip.AddrPort, mark uint32) (*net.UDPConn, error) {
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error { return prepareProbe(raw, to.Addr(), mark) }}
	return dialer.DialUDP(ctx, "udp", netip.AddrPort{}, to)
}

// bare leaves out the addresses and the call, which the sentence has already.
func bare(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return cmp.Or(errors.Unwrap(err), err)
}

// Windows has numbers of its own, and reports a closed UDP port as a reset.
const windowsInUse, windowsReset, windowsRefused = syscall.Errno(10048), syscall.Errno(10054), syscall.Errno(10061)

func isRefused(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, windowsRefused) || errors.Is(err, windowsReset)
}
