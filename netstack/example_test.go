package netstack_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/netip"

	"github.com/wgft/wgft/netstack"
)

// carry stands in for WireGuard: it moves packets from one stack to another.
func carry(from, to *netstack.Stack) {
	packet, sizes := make([]byte, 1500), make([]int, 1)
	for {
		if _, err := from.Device().Read([][]byte{packet}, sizes, 0); err != nil {
			return
		}
		if _, err := to.Device().Write([][]byte{packet[:sizes[0]]}, 0); err != nil {
			return
		}
	}
}

func Example() {
	open := func(addr string) *netstack.Stack {
		stack, err := netstack.New(netstack.Config{Addresses: []netip.Addr{netip.MustParseAddr(addr)}}, nil)
		if err != nil {
			log.Fatal(err)
		}
		return stack
	}
	client, server := open("192.0.2.2"), open("192.0.2.1")
	go carry(client, server)
	go carry(server, client)

	addr := netip.MustParseAddrPort("192.0.2.1:13")
	listener, err := server.ListenTCP(addr)
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		if conn, err := listener.Accept(); err == nil {
			fmt.Fprint(conn, "hello from ", conn.LocalAddr())
			conn.Close()
		}
	}()
	conn, err := client.DialTCP(context.Background(), addr)
	if err != nil {
		log.Fatal(err)
	}
	greeting, _ := io.ReadAll(conn)
	fmt.Println(string(greeting))
	client.Close()
	server.Close()
	// Output: hello from 192.0.2.1:13
}
