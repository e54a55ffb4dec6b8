package doctor

import (
	"context"
	"errors"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// prepareProbe gives a socket the tunnel's mark, and so its route, and forbids fragments.
func prepareProbe(raw syscall.RawConn, to netip.Addr, mark uint32) (err error) {
	closed := raw.Control(func(fd uintptr) {
		if to.Is4() {
			err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO)
		} else {
			err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_DO)
		}
		if err == nil && mark != 0 {
			err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, int(mark))
		}
	})
	return errors.Join(closed, err)
}

// reportedMTU sends packets of up to size bytes, which WireGuard ignores, and returns
// the largest that neither this host nor a router on the way has called too big.
func reportedMTU(ctx context.Context, to netip.AddrPort, mark uint32, size int) (int, error) {
	const mostNarrowings, wait = 8, 400 * time.Millisecond
	conn, err := dialUDP(ctx, to, mark)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	level, option := unix.IPPROTO_IP, unix.IP_MTU
	if to.Addr().Is6() {
		level, option = unix.IPPROTO_IPV6, unix.IPV6_MTU
	}
	for range mostNarrowings {
		_ = send(conn, make([]byte, size-outerHeaders(to.Addr())), wait) // what it met is in the route's MTU
		var known int
		closed := raw.Control(func(fd uintptr) { known, err = unix.GetsockoptInt(int(fd), level, option) })
		if err = errors.Join(closed, err); err != nil || known >= size {
			break
		}
		size = known
	}
	return size, err
}
