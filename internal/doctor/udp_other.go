//go:build !linux

package doctor

import (
	"context"
	"errors"
	"net/netip"
	"syscall"
)

func prepareProbe(syscall.RawConn, netip.Addr, uint32) error { return nil }

func reportedMTU(context.Context, netip.AddrPort, uint32, int) (int, error) {
	return 0, errors.ErrUnsupported
}
