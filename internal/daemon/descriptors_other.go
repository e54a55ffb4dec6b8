//go:build !unix

package daemon

import "math"

func descriptorLimit() uint64 { return math.MaxUint64 }
