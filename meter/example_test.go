package meter_test

import (
	"context"
	"fmt"
	"io"
	"net"

	"github.com/wgft/wgft/meter"
)

// A connection is limited by its user's group, billed, and cut off by a quota.
func Example() {
	tree := meter.NewTree(nil)
	defer tree.Close()
	err := tree.Configure(meter.Config{
		Groups: map[string]meter.Limits{"guests": {Rate: 1_250_000}},
		Users: map[string]meter.Limits{
			"alice": {Parent: "guests", Quota: meter.Quota{Bytes: 10, Period: meter.Month}},
		},
	})
	if err != nil {
		fmt.Println(err)
		return
	}

	near, destination := net.Pipe()
	go func() { _, _ = io.Copy(io.Discard, destination) }()
	alice := tree.User("alice")
	conn := meter.NewMetered(near, meter.NewGate(context.Background(), alice))
	defer conn.Close()

	for range 3 {
		_, err := io.WriteString(conn, "hello")
		up, _ := alice.Totals()
		fmt.Println("billed:", up, "refused:", err != nil)
	}
	// Output:
	// billed: 5 refused: false
	// billed: 10 refused: false
	// billed: 10 refused: true
}
