package demo

import (
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/miekg/dns"
)

const siteName = "site.demo"

// hubAddr is where the demo's vpsd serves the site, inside the tunnel.
var hubAddr = net.IPv4(10, 77, 0, 1)

// A world is what the two daemons lead to, all on loopback: a site and a
// resolver for vpsd, and a site for the agent to publish.
type world struct {
	far, home, resolver net.Addr
	closers             []func() error
}

func startWorld() (w *world, err error) {
	w = new(world)
	if w.far, err = w.serve(site("Hello from the far end of the tunnel.")); err == nil {
		w.home, err = w.serve(site("Hello from behind the agent."))
	}
	if err == nil {
		w.resolver, err = w.resolve()
	}
	if err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

func (w *world) close() {
	for _, closer := range w.closers {
		_ = closer() // the demo is over
	}
}

func (w *world) serve(handler http.Handler) (net.Addr, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	w.closers = append(w.closers, server.Close)
	go func() { _ = server.Serve(listener) }() // until close
	return listener.Addr(), nil
}

func (w *world) resolve() (net.Addr, error) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	w.closers = append(w.closers, socket.Close)
	go func() { _ = dns.ActivateAndServe(nil, socket, dns.HandlerFunc(answer)) }() // until close
	return socket.LocalAddr(), nil
}

func answer(w dns.ResponseWriter, query *dns.Msg) {
	question, reply := query.Question[0], new(dns.Msg).SetReply(query)
	if dns.CanonicalName(question.Name) != siteName+"." {
		reply.Rcode = dns.RcodeNameError
	} else if question.Qtype == dns.TypeA {
		header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 60}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: hubAddr}}
	}
	_ = w.WriteMsg(reply) // the client asks again
}

func site(greeting string) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, greeting)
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
