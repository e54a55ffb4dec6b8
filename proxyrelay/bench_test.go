package proxyrelay

import (
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/wgft/wgft/policy"
	"github.com/wgft/wgft/relay"
)

// BenchmarkNewFlow opens a flow and echoes a byte. The forward has no handshake,
// so the differences from it are what the doors cost.
func BenchmarkNewFlow(b *testing.B) {
	g := newGatewayOf(b, 4096, Rule{})
	g.far.Echo(7)
	forwards := relay.NewManager(g.path)
	defer forwards.StopAccepting()
	to := policy.AddrDestination(netip.MustParseAddrPort(echo4))
	forwards.Prepare([]relay.Rule{{Name: "forward", Proto: policy.TCP, Listen: []netip.AddrPort{loopback}, To: to, Via: "vpn"}}).Commit()
	socks, socksAnswer := viaSOCKS("", echo4)
	connect, connectAnswer := viaCONNECT("", echo4)
	for _, c := range []struct {
		name  string
		addr  netip.AddrPort
		turns [][2]string
	}{
		{"forward", forwards.Rules()["forward"].Addrs[0], [][2]string{{"x", "x"}}},
		{"SOCKS5", g.addr, [][2]string{{socks[:3], socksAnswer[:2]}, {socks[3:], socksAnswer[2:]}, {"x", "x"}}},
		{"CONNECT", g.addr, [][2]string{{connect, connectAnswer}, {"x", "x"}}},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			answer := make([]byte, 64)
			for b.Loop() {
				conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(c.addr))
				if err != nil {
					b.Fatal(err)
				}
				for _, turn := range c.turns {
					_, _ = io.WriteString(conn, turn[0])
					if _, err := io.ReadFull(conn, answer[:len(turn[1])]); err != nil {
						b.Fatal(err)
					}
				}
				_ = conn.SetLinger(0)
				conn.Close()
			}
		})
	}
}
