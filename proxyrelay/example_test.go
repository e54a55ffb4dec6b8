package proxyrelay_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"

	"github.com/wgft/wgft/meter"
	"github.com/wgft/wgft/policy"
	"github.com/wgft/wgft/proxyrelay"
	"github.com/wgft/wgft/relay"
	"github.com/wgft/wgft/resource"
)

// This proxy has one user, and routes that block everything.
func Example() {
	users := policy.NewAdmission()
	users.SetUser(policy.User{Name: "alice", Password: "secret", Counter: meter.NewUserCounter(0)})
	path := relay.NewPath(relay.Options{TCP: resource.NewPool(64), UDP: resource.NewPool(64), Users: users})
	defer path.Close()
	path.SetRouting(policy.NewRouter([]policy.Route{{Via: policy.Block}}), map[string]*relay.Outbound{"direct": relay.Direct()})

	proxies := proxyrelay.NewManager(path)
	defer proxies.StopAccepting()
	proxies.Prepare([]proxyrelay.Rule{{
		Name: "office", Listen: []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:0")}, Via: "direct", Auth: true,
	}}).Commit()

	proxy := &url.URL{Scheme: "http", User: url.UserPassword("alice", "secret"), Host: proxies.Rules()["office"].Addrs[0].String()}
	client := http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(proxy)}}
	response, err := client.Get("http://site.example/")
	if err != nil {
		panic(err)
	}
	defer response.Body.Close()
	fmt.Println(response.Status)
	fmt.Println(response.Header.Get("Proxy-Status"))
	// Output:
	// 403 Forbidden
	// wgft; error=http_request_denied; details="blocked"
}
