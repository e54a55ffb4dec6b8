package netstack

import (
	"errors"
	"io"
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"

	"gvisor.dev/gvisor/pkg/tcpip"
)

func TestNarrowShrinksWhatSendersSend(t *testing.T) {
	for name, c := range map[string]struct {
		far         netip.Addr
		mtu, want   int
		alreadyOpen bool
	}{
		"new IPv4":  {far4, 1200, 1200, false},
		"new IPv6":  {far6, 1200, 1200, false},
		"live IPv4": {far4, 1200, 1200, true},
		"live IPv6": {far6, 1200, 1280, true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWire(t, nil, tcpip.NewStdClock())
			if !c.alreadyOpen {
				w.near.Narrow(c.mtu)
			}
			near, far := w.connect(t, c.far)
			download := func() {
				const size = 1 << 20
				go func() { _, _ = far.Write(make([]byte, size)) }() // a failure shows in the read
				if _, err := io.CopyN(io.Discard, near, size); err != nil {
					t.Fatal(err)
				}
			}
			if c.alreadyOpen {
				w.near.Narrow(c.mtu)
				download()
			}
			var largest atomic.Int64
			w.spoil.Store(new(func(batch [][]byte) [][]byte {
				for _, p := range batch {
					if int64(len(p)) > max(largest.Load(), 200) { // only one direction has such
						largest.Store(int64(len(p)))
					}
				}
				return batch
			}))
			download()
			// gVisor leaves room for options that it may not use.
			if got := int(largest.Load()); got > c.want || got < c.want-40 {
				t.Errorf("the largest packet had %d bytes, want about %d", got, c.want)
			}
		})
	}
}

func TestIPv6FailsAtOnceBelowItsLeastMTU(t *testing.T) {
	w := newWire(t, nil, tcpip.NewStdClock())
	w.near.Update(Config{Addresses: []netip.Addr{near4, near6}, MTU: 1200})
	if _, err := w.near.DialTCP(t.Context(), netip.AddrPortFrom(far6, 80)); !errors.Is(err, syscall.ENETUNREACH) {
		t.Errorf("got %v, want ENETUNREACH", err)
	}
	w.connect(t, far4)
}
