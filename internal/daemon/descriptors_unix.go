//go:build unix

package daemon

import (
	"math"
	"syscall"
)

func descriptorLimit() uint64 {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxUint64
	}
	return limit.Cur // Go has already raised it as far as it may
}
