package web_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/daemon"
	"github.com/wgft/wgft/internal/web"
)

// fleetNode adds to a daemon's status what only PostgreSQL and a panel would.
type fleetNode struct{ *daemon.Daemon }

func (n fleetNode) Status() admin.Status {
	status, now := n.Daemon.Status(), time.Now()
	status.Nodes = []admin.FleetNode{
		{Name: "east", Endpoint: "east.example:51820", Version: "v1.0.0", Alive: true, Self: true, LastSeen: now},
		{Name: "west", Endpoint: "west.example:51820", Version: "v1.0.0", Alive: true, LastSeen: now},
		{Name: "north", Endpoint: "north.example:51820", Version: "v1.0.0", LastSeen: now.Add(-90 * time.Minute)},
	}
	status.Rules["game"] = admin.Rule{State: admin.RulePending, Type: "publish", Listen: ":2456", Agent: "home", Node: "west.example:51820"}
	status.Panel = &admin.Panel{
		URL: "https://panel.example", NodeID: "7", NodeType: "socks", State: "down", Error: "it answers <b>502</b>",
		Users: 1200, Synced: now.Add(-5 * time.Minute), Unreported: 3e6, Warnings: []string{"TLS is not served"},
	}
	return status
}

func TestTheFleetAndThePanel(t *testing.T) {
	t.Parallel()
	mux := http.NewServeMux()
	mux.Handle("/api/", admin.Handler(fleetNode{startVPSD(t).daemon}))
	mux.Handle("/", web.Handler())
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	p := openTab(t, server.URL)
	for _, text := range []string{"The panel is down: it answers <b>502</b>", "Node north is silent", "2 of 3 nodes alive", "1,200", "3 MB", "TLS is not served"} {
		p.see(text)
	}
	p.await(`!scope.innerText.includes("Rule game")`) // it is served, elsewhere
	p.inspect("fleet-Overview")
	p.visit("Tunnels")
	p.seeRow("east", "this one", "alive")
	p.seeRow("north", "silent", "1 h ago")
	p.inspect("fleet-Tunnels")
	p.visit("Rules")
	p.seeRow("game", "elsewhere", "served by west.example")
}
