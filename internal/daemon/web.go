package daemon

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/net/netutil"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/config"
	pages "github.com/wgft/wgft/internal/web"
	"github.com/wgft/wgft/policy"
)

// maxAdminClients keeps a flood on the admin port from taking the flows' descriptors. More wait to be accepted.
const maxAdminClients = 128

// web is the admin port.
type web struct {
	port    atomic.Pointer[adminPort] // nil while there is none
	serving sync.WaitGroup
}

// An adminPort is one setting of [admin], with one token. A change to either makes a new one.
type adminPort struct {
	settings config.Admin
	token    admin.Token
	bound    config.Listen // with the port that the system chose
	listener net.Listener
	stop     context.CancelFunc // set once it is served
}

// A webPlan is the admin port of a new state, bound but not yet served.
type webPlan struct {
	daemon    *Daemon
	old, next *adminPort
	// tookOver says that old has stopped listening, to let next have its port.
	tookOver bool
}

func (d *Daemon) prepareWeb(next *running) (webPlan, error) {
	old, settings := d.web.port.Load(), next.state.Admin
	plan := webPlan{daemon: d, old: old, next: old}
	if next.file == d.running.Load().file { // only a start or a reload can change the port
		return plan, nil
	}
	if plan.next = nil; !settings.IsOn() || d.options.GuestsOnly {
		return plan, nil
	}
	token, err := d.adminToken()
	if err != nil {
		return plan, err
	}
	listen := settings.Listen
	if old != nil && old.settings.Listen == listen {
		if old.token == token && slices.Equal(old.settings.Hosts, settings.Hosts) {
			plan.next = old
			return plan, nil
		}
		listen = old.bound
	}
	if plan.tookOver = old != nil && old.bound.First == listen.First; plan.tookOver {
		old.listener.Close()
	}
	if plan.next, err = bindAdminPort(settings, token, listen); err != nil {
		plan.rollback()
	}
	return plan, err
}

func (d *Daemon) adminToken() (admin.Token, error) {
	if d.disk.dir == nil { // a token that nobody has: the API needs the store, but the metrics do not
		return admin.Token(rand.Text()), nil
	}
	token, err := d.disk.dir.AdminToken()
	return admin.Token(token), err
}

func bindAdminPort(settings config.Admin, token admin.Token, listen config.Listen) (*adminPort, error) {
	network := "tcp"
	if listen.Addr.Is4() { // or 0.0.0.0 would take IPv6 too
		network = "tcp4"
	}
	listener, err := net.Listen(network, listen.String())
	if err != nil {
		return nil, fmt.Errorf("admin port: %w; choose another with --admin, or with listen under [admin]", err)
	}
	listen.First = listener.Addr().(*net.TCPAddr).AddrPort().Port()
	listen.Last = listen.First
	return &adminPort{settings: settings, token: token, bound: listen, listener: listener}, nil
}

// forbidden is what no client's flow may reach. Dialling an unspecified address
// reaches loopback, and to Path.Forbid it stands for all the host's addresses.
func (p webPlan) forbidden() (patterns []policy.Pattern) {
	if p.next == nil {
		return nil
	}
	hosts := []string{"0.0.0.0", "[::]", "127.0.0.0/8", "[::1]"}
	if addr := p.next.bound.Addr; addr.IsValid() {
		hosts = append(hosts, "["+addr.String()+"]/"+fmt.Sprint(addr.BitLen()))
	}
	for _, host := range hosts {
		if pattern, err := policy.ParsePattern(fmt.Sprintf("%s:%d", host, p.next.bound.First)); err == nil {
			patterns = append(patterns, pattern)
		}
	}
	return patterns
}

func (p webPlan) commit() {
	if p.next == p.old {
		return
	}
	p.daemon.serveWeb(p.next)
	if p.next != nil {
		p.daemon.log.Info(fmt.Sprintf(`dashboard, API and metrics on %s; "wgft dashboard" prints a link`, p.next.bound))
	}
}

func (p webPlan) rollback() {
	if p.next != p.old && p.next != nil {
		p.next.listener.Close()
	}
	if p.tookOver {
		again, err := bindAdminPort(p.old.settings, p.old.token, p.old.bound)
		if err != nil {
			p.daemon.log.Error("the admin port is lost until the next reload: " + err.Error())
		}
		p.daemon.serveWeb(again)
	}
}

// serveWeb puts port, which may be nil, in the place of the one being served.
func (d *Daemon) serveWeb(port *adminPort) {
	if port == nil {
		d.web.replace(nil)
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	port.stop = stop
	d.web.replace(port)
	server := &http.Server{
		Handler:     admin.PortHandler(d, pages.Handler(), admin.Access{Token: port.token, Loopback: port.bound.Addr.IsLoopback(), Hosts: port.settings.Hosts}),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ErrorLog:    zap.NewStdLog(d.log),

		ReadHeaderTimeout: 5 * time.Second, ReadTimeout: 30 * time.Second, WriteTimeout: 30 * time.Second, MaxHeaderBytes: 64 << 10,
	}
	d.web.serving.Go(func() { _ = server.Serve(netutil.LimitListener(port.listener, maxAdminClients)) }) // until it is closed
	d.web.serving.Go(func() {
		<-ctx.Done()
		// The reload that replaced this port may have come through it, and wants its answer.
		answering, cancel := context.WithTimeout(context.Background(), 250*time.Millisecond)
		defer cancel()
		if server.Shutdown(answering) != nil {
			server.Close()
		}
	})
}

func (w *web) replace(port *adminPort) {
	if old := w.port.Swap(port); old != nil {
		old.listener.Close()
		old.stop()
	}
}

func (w *web) close() {
	w.replace(nil)
	w.serving.Wait()
}

// Dashboard returns a link that logs in.
func (d *Daemon) Dashboard() (admin.Dashboard, error) {
	port := d.web.port.Load()
	if port == nil {
		return admin.Dashboard{}, admin.Errorf(http.StatusConflict,
			`this daemon has no admin port; start it with --admin 127.0.0.1:9470, or set listen under [admin] and run "wgft reload"`)
	}
	local := port.bound
	if !local.Addr.IsValid() || local.Addr.IsUnspecified() {
		local.Addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return port.token.Link(local.String(), time.Now()), nil
}
