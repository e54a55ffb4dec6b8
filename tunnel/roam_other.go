//go:build !linux

package tunnel

import "context"

// watchHost has nothing to watch here: a change shows as a silent peer.
func watchHost(context.Context, func()) error { return nil }
