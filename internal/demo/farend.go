package demo

import (
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/wgft/wgft/netstack"
	"github.com/wgft/wgft/tunnel"
)

const siteName = "site.demo"

var (
	farAddr  = netip.MustParseAddr("10.77.0.1")
	nearAddr = netip.MustParseAddr("10.77.0.2")
)

// A farEnd is a WireGuard server with DNS and a web site that exist only inside its tunnel.
type farEnd struct {
	tunnel *tunnel.Tunnel
	site   http.Server
	dns    atomic.Pointer[netstack.UDPSocket]
	// peerFile is the wg-quick file of its one peer.
	peerFile string
}

func startFarEnd() (*farEnd, error) {
	key, peerKey := tunnel.NewPrivateKey(), tunnel.NewPrivateKey()
	opened, err := tunnel.Open(tunnel.Config{
		PrivateKey: key,
		Addresses:  []netip.Prefix{netip.PrefixFrom(farAddr, 24)},
		Peers:      []tunnel.Peer{{PublicKey: peerKey.Public(), AllowedIPs: []netip.Prefix{netip.PrefixFrom(nearAddr, 32)}}},
	}, tunnel.Options{})
	if err != nil {
		return nil, err
	}
	f := &farEnd{tunnel: opened, site: http.Server{Handler: site(), ReadHeaderTimeout: 10 * time.Second}}
	f.peerFile = fmt.Sprintf("[Interface]\nPrivateKey = %s\nAddress = %s/24\nDNS = %s\n\n[Peer]\nPublicKey = %s\nAllowedIPs = %[3]s/24\nEndpoint = 127.0.0.1:%[5]d\n",
		peerKey.Reveal(), nearAddr, farAddr, key.Public(), opened.Status().ListenPort)

	socket, err := opened.Stack().ListenUDP(netip.AddrPortFrom(farAddr, 53), f.answerDNS)
	if err != nil {
		f.close()
		return nil, err
	}
	f.dns.Store(socket)
	listener, err := opened.Stack().ListenTCP(netip.AddrPortFrom(farAddr, 80))
	if err != nil {
		f.close()
		return nil, err
	}
	go func() { _ = f.site.Serve(listener) }() // until close
	return f, nil
}

func (f *farEnd) close() {
	f.site.Close()
	f.tunnel.Close()
}

func (f *farEnd) answerDNS(queries []netstack.Datagram) {
	for _, d := range queries {
		var query dns.Msg
		if query.Unpack(d.Payload) != nil || len(query.Question) != 1 {
			continue
		}
		question, reply := query.Question[0], new(dns.Msg).SetReply(&query)
		if dns.CanonicalName(question.Name) != siteName+"." {
			reply.Rcode = dns.RcodeNameError
		} else if question.Qtype == dns.TypeA {
			header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 60}
			reply.Answer = []dns.RR{&dns.A{Hdr: header, A: farAddr.AsSlice()}}
		}
		var err error
		if d.Payload, err = reply.Pack(); err == nil {
			_, _ = f.dns.Load().Send([]netstack.Datagram{d}) // the client asks again
		}
	}
}

func site() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "Hello from the far end of the tunnel. You are %s here.\n", r.RemoteAddr)
	})
	mux.HandleFunc("GET /mb/{count}", func(w http.ResponseWriter, r *http.Request) {
		megabytes, err := strconv.ParseUint(r.PathValue("count"), 10, 12)
		if err != nil {
			http.Error(w, "want /mb/N, with N up to 4095", http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Length", strconv.FormatUint(megabytes*1e6, 10))
		chunk := make([]byte, 1e6)
		for range megabytes {
			if _, err := w.Write(chunk); err != nil {
				return
			}
		}
	})
	return mux
}
