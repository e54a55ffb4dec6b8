// Baseline is the plainest forward that can be written on wireguard-go's
// tun/netstack. The benchmark measures wgft's own netstack against it.
//
//	baseline ADDRESS UAPI-FILE LISTEN TARGET
package main

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"

	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun/netstack"
)

func main() {
	if len(os.Args) != 5 {
		fmt.Fprintln(os.Stderr, "usage: baseline ADDRESS UAPI-FILE LISTEN TARGET")
		os.Exit(2)
	}
	fmt.Fprintln(os.Stderr, "baseline:", serve(os.Args[1], os.Args[2], os.Args[3], os.Args[4]))
	os.Exit(1)
}

func serve(address, uapiFile, listen, target string) error {
	local, err := netip.ParseAddr(address)
	if err != nil {
		return err
	}
	uapi, err := os.ReadFile(uapiFile)
	if err != nil {
		return err
	}
	tun, stack, err := netstack.CreateNetTUN([]netip.Addr{local}, nil, device.DefaultMTU)
	if err != nil {
		return err
	}
	wg := device.NewDevice(tun, conn.NewDefaultBind(), device.NewLogger(device.LogLevelError, ""))
	if err := wg.IpcSet(string(uapi)); err != nil {
		return err
	}
	if err := wg.Up(); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	for {
		client, err := listener.Accept()
		if err != nil {
			return err
		}
		go forward(client, stack, target)
	}
}

// forward copies both ways until either way ends.
func forward(client net.Conn, stack *netstack.Net, target string) {
	defer client.Close()
	server, err := stack.Dial("tcp", target)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}
