package proxyrelay

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/wgft/wgft/policy"
	"github.com/wgft/wgft/relay"
)

// continueTimeout is how long an origin has to answer "Expect: 100-continue"
// before the body is sent regardless.
const continueTimeout = time.Second

// An upstream is a connection to an origin. It is a flow like any other: one
// user's, to one destination.
type upstream struct {
	net.Conn // the far side, behind the flow's Gate
	flow     *relay.Flow
	lease    *policy.Lease
	dst      policy.Destination
	http     *http.ClientConn
	heard    recorder

	clientGone context.Context
	unwatch    func() bool
	cut        atomic.Bool // it ended, but not cleanly
}

// RoundTrip implements http.RoundTripper. It fails with a *relay.Refusal if the
// origin cannot be dialled, and otherwise with an originFault.
func (x *exchange) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := x.askOrigin(request)
	if err == nil {
		x.responseOptions = connectionOptions(response.Header)
		dropOptions(response.Trailer, x.responseOptions)
	}
	return response, err
}

func (x *exchange) askOrigin(request *http.Request) (*http.Response, error) {
	if u := x.upstream; u != nil && u.lease == x.lease && u.dst == x.dst && u.http.Reserve() == nil {
		// The origin may have been closing the idle connection just then.
		response, err := u.roundTrip(request)
		if err == nil || !repeatable(request) || x.conn.stopped.Load() {
			return response, err
		}
	}
	x.closeUpstream()
	if err := x.dial(request.Context()); err != nil {
		return nil, err
	}
	return x.upstream.roundTrip(request)
}

func repeatable(request *http.Request) bool {
	switch request.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return request.Body == nil && request.Context().Err() == nil
	}
	return false
}

func (x *exchange) dial(ctx context.Context) (err error) {
	flow, refusal := x.client.Dial(ctx, x.lease, x.dst)
	if refusal != nil {
		return refusal
	}
	client := x.conn
	u := &upstream{Conn: flow.Conn(), flow: flow, lease: x.lease, dst: x.dst, clientGone: x.ctx}
	// A flow that is ended from outside must not wait on a client that is
	// neither sending nor reading. The client gets a moment to hear why.
	u.unwatch = context.AfterFunc(flow.Context(), func() {
		u.cut.Store(true)
		client.stopReading()
		time.AfterFunc(lingerTimeout, client.Abort)
	})
	transport := &http.Transport{
		DialContext:        func(context.Context, string, string) (net.Conn, error) { return u, nil },
		DisableCompression: true, ExpectContinueTimeout: continueTimeout, MaxResponseHeaderBytes: maxResponseHeadBytes,
	}
	x.upstream = u
	u.http, err = transport.NewClientConn(ctx, "http", x.dst.String())
	return err
}

func (p *plainSession) closeUpstream() {
	if u := p.upstream; u != nil {
		if p.upstream = nil; u.http != nil {
			u.http.Close()
		}
		u.Close()
	}
}

func (u *upstream) Read(p []byte) (int, error) {
	n, err := u.Conn.Read(p)
	u.heard.add(p[:n])
	return n, u.note(err)
}

func (u *upstream) Write(p []byte) (int, error) {
	n, err := u.Conn.Write(p)
	return n, u.note(err)
}

// note marks an unclean end, and keeps a flow that was ended from outside from
// passing for one that its origin closed.
func (u *upstream) note(err error) error {
	if err == nil {
		return nil
	}
	if err = cmp.Or(context.Cause(u.flow.Context()), err); !errors.Is(err, io.EOF) {
		u.cut.Store(true)
	}
	return err
}

// CloseWrite passes a half-close on after an upgrade.
func (u *upstream) CloseWrite() error {
	return u.Conn.(interface{ CloseWrite() error }).CloseWrite()
}

// Close ends the flow, with a reset if that is how the client left.
func (u *upstream) Close() error {
	u.unwatch()
	if u.clientGone.Err() != nil {
		u.flow.Kill()
	}
	return u.Conn.Close()
}

func (u *upstream) wasCut() bool {
	return u != nil && u.cut.Load()
}

// denial returns the policy's reason for ending the flow, if it did.
func (u *upstream) denial() *policy.Denial {
	if u == nil {
		return nil
	}
	denial, _ := errors.AsType[*policy.Denial](context.Cause(u.flow.Context()))
	return denial
}
