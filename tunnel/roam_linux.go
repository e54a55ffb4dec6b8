package tunnel

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// watchHost calls changed for each netlink event about a link, an address or a
// route, until ctx ends. What the event says does not matter.
func watchHost(ctx context.Context, changed func()) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	events := os.NewFile(uintptr(fd), "netlink")
	defer events.Close()
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		return os.NewSyscallError("bind", err)
	}
	defer context.AfterFunc(ctx, func() { events.Close() })()
	for header := make([]byte, unix.SizeofNlMsghdr); ; changed() {
		// ENOBUFS says that events were lost, which is news enough.
		if _, err := events.Read(header); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return err
		}
	}
}
