package relay_test

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"

	"github.com/wgft/wgft/meter"
	"github.com/wgft/wgft/policy"
	"github.com/wgft/wgft/relay"
	"github.com/wgft/wgft/resource"
)

// This forwards a port, with its flows budgeted and its bytes limited to 1 MB/s.
func Example() {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))

	users := policy.NewAdmission()
	users.SetUser(policy.User{Name: policy.DefaultUser, Counter: meter.NewUserCounter(1_000_000)})
	path := relay.NewPath(relay.Options{TCP: resource.NewPool(64), UDP: resource.NewPool(64), Users: users})
	path.SetRouting(nil, map[string]*relay.Outbound{"direct": relay.Direct()})

	manager := relay.NewManager(path)
	manager.Prepare([]relay.Rule{{
		Name:   "site",
		Proto:  policy.TCP,
		Listen: []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:0")},
		To:     policy.AddrDestination(site.Listener.Addr().(*net.TCPAddr).AddrPort()),
		Via:    "direct",
	}}).Commit()

	response, err := http.Get("http://" + manager.Rules()["site"].Addrs[0].String())
	if err != nil {
		log.Fatal(err)
	}
	body, _ := io.ReadAll(response.Body)
	response.Body.Close()
	fmt.Println(string(body))

	manager.StopAccepting()
	path.Close()
	site.Close()
	// Output: hello
}
