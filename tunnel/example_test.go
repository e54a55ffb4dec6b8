package tunnel_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/netip"

	"github.com/wgft/wgft/meter"
	"github.com/wgft/wgft/resource"
	"github.com/wgft/wgft/tunnel"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// This dials through a tunnel, with a slot from a Pool and a Gate on the bytes.
// Both ends run here; a real program gets its Config from ReadWGQuick.
func Example() {
	serverKey, clientKey := tunnel.NewPrivateKey(), tunnel.NewPrivateKey()
	serverAddr := []netip.Prefix{netip.MustParsePrefix("192.0.2.1/32")}
	clientAddr := []netip.Prefix{netip.MustParsePrefix("192.0.2.2/32")}
	server := must(tunnel.Open(tunnel.Config{
		PrivateKey: serverKey,
		Addresses:  serverAddr,
		Peers:      []tunnel.Peer{{PublicKey: clientKey.Public(), AllowedIPs: clientAddr}},
	}, tunnel.Options{}))
	defer server.Close()
	service := netip.MustParseAddrPort("192.0.2.1:13")
	listener := must(server.Stack().ListenTCP(service))
	go func() {
		conn := must(listener.Accept())
		fmt.Fprint(conn, "hello")
		conn.Close()
	}()

	client := must(tunnel.Open(tunnel.Config{
		PrivateKey: clientKey,
		Addresses:  clientAddr,
		Peers: []tunnel.Peer{{
			PublicKey:  serverKey.Public(),
			AllowedIPs: serverAddr,
			Endpoint:   tunnel.Endpoint{Host: "127.0.0.1", Port: server.Status().ListenPort},
		}},
	}, tunnel.Options{}))
	defer client.Close()

	ctx := context.Background()
	slots, user := resource.NewPool(64).Listener("example"), meter.NewUserCounter(1_000_000)
	if refusal, ok := slots.Acquire(); !ok {
		fmt.Println(refusal)
		return
	}
	defer slots.Release()
	conn := meter.NewMetered(must(client.Stack().DialTCP(ctx, service)), meter.NewGate(ctx, user))
	defer conn.Close()

	fmt.Println(string(must(io.ReadAll(conn))))
	fmt.Println(user.Totals())
	// Output:
	// hello
	// 0 5
}
