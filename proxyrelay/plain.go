package proxyrelay

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wgft/wgft/policy"
	"github.com/wgft/wgft/relay"
)

const (
	// keepAliveTimeout frees the slot of a client that has stopped asking.
	keepAliveTimeout = 60 * time.Second
	// probeEvery is how often a client that has stopped sending is checked for
	// having gone altogether.
	probeEvery = time.Second
)

var errLaterRequest = errors.New("a request on a kept-alive connection was malformed, too large or too slow")

// A plainSession serves the plain HTTP requests of one client connection. It has
// an http.Server to itself, so requests come one at a time, and at most one
// upstream connection, which nobody else ever uses.
type plainSession struct {
	*session
	conn *clientConn
	// ctx ends when the client is gone. A request's own context also ends at a
	// half-close, after which the client still wants its answer.
	ctx  context.Context
	gone context.CancelFunc

	upstream *upstream
	handled  bool   // the latest request reached ServeHTTP
	hijacked bool   // the server has let go of the connection
	then     func() // what is left to do once the server has finished
	finished chan struct{}
}

// servePlain serves requests, beginning with the bytes in pending.
func (s *session) servePlain(pending []byte) {
	p := &plainSession{session: s, finished: make(chan struct{})}
	p.ctx, p.gone = context.WithCancel(s.client.Context())
	defer p.gone()
	p.conn = &clientConn{Stream: s.client, pending: pending, gone: p.gone}
	server := &http.Server{
		Handler: p, ConnState: p.stateChanged, DisableGeneralOptionsHandler: true,
		MaxHeaderBytes: maxHeadBytes, ReadHeaderTimeout: handshakeTimeout, IdleTimeout: keepAliveTimeout,
	}
	defer context.AfterFunc(s.current, func() { server.SetKeepAlivesEnabled(false) })()
	_ = server.Serve(&oneConn{p.conn}) // returns as soon as it has started on the connection
	<-p.finished
	p.closeUpstream()
	if p.then != nil {
		p.then()
	}
}

func (p *plainSession) stateChanged(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateIdle:
		p.handled = false
		p.conn.used.Store(false)
	case http.StateClosed:
		// The server deals with a bad request itself; only the traffic tells of it.
		if !p.handled && p.conn.used.Load() && p.ctx.Err() == nil {
			_ = p.client.Refuse(relay.BadRequest, errLaterRequest)
		}
		close(p.finished)
	}
}

// ServeHTTP implements http.Handler.
func (p *plainSession) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	p.handled = true
	// Or the server would swallow the request's body at the first byte of the reply.
	_ = http.NewResponseController(w).EnableFullDuplex()
	x := &exchange{plainSession: p, ResponseWriter: w, body: requestBody{Reader: request.Body}}
	x.body.unread.Store(request.ContentLength != 0)
	defer x.finish()

	var refusal *relay.Refusal
	switch x.lease, x.dst, refusal = p.admitHTTP(request); {
	case refusal != nil:
		w.Header().Set("Connection", "close") // only a user may hold a slot
		x.answer(refusalAnswer(refusal))
	case request.Method == http.MethodConnect:
		if _, _, err := x.Hijack(); err == nil {
			p.then = func() { p.connectHTTP(x.lease, x.dst, p.conn.pending) }
		}
	default:
		x.forward(request)
	}
	x.whole = true
}

// An exchange is one request and its response.
type exchange struct {
	*plainSession
	http.ResponseWriter
	lease *policy.Lease
	dst   policy.Destination
	body  requestBody
	whole bool // the response was not cut short
}

var quiet = log.New(io.Discard, "", 0)

func (x *exchange) forward(request *http.Request) {
	// The request's values tell ReverseProxy that it may abort by panicking.
	ctx, cancel := context.WithCancel(context.WithoutCancel(request.Context()))
	defer cancel()
	defer context.AfterFunc(x.ctx, cancel)()
	defer context.AfterFunc(request.Context(), func() { x.probe(ctx) })()

	request = request.WithContext(ctx)
	request.Body = &x.body
	proxy := httputil.ReverseProxy{
		Rewrite: keepAsSent, Transport: x, ModifyResponse: x.beforeResponse, ErrorHandler: x.failed,
		FlushInterval: -1, BufferPool: bodyBuffers{}, ErrorLog: quiet,
	}
	proxy.ServeHTTP(x, request)
}

// probe watches a client that sends no more, until ctx ends.
func (p *plainSession) probe(ctx context.Context) {
	for ctx.Err() == nil {
		if _, err := p.client.Write(nil); err != nil {
			p.gone()
		}
		select {
		case <-ctx.Done():
		case <-time.After(probeEvery):
		}
	}
}

// keepAsSent undoes what a reverse proxy changes for its backend's sake.
func keepAsSent(r *httputil.ProxyRequest) {
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := r.In.Header[name]; ok {
			r.Out.Header[name] = values
		}
	}
	r.Out.Trailer = r.In.Trailer // filled in only once the body has been read
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	if raw := r.In.URL.RawPath; raw != "" && !strings.HasPrefix(raw, "//") {
		r.Out.URL.Opaque = raw // or characters such as | and ^ would be escaped
	}
}

func (x *exchange) beforeResponse(response *http.Response) error {
	if response.StatusCode != http.StatusSwitchingProtocols {
		x.Header()["Content-Type"] = nil // so that none is guessed
		x.closeIfUnread()
	}
	return nil
}

// closeIfUnread gives up keep-alive when the response overtakes the request.
func (x *exchange) closeIfUnread() {
	if x.body.unread.Load() {
		x.Header().Set("Connection", "close")
	}
}

func (x *exchange) failed(_ http.ResponseWriter, _ *http.Request, err error) {
	if refusal, ok := errors.AsType[*relay.Refusal](err); ok {
		x.answer(refusalAnswer(refusal))
		return
	}
	switch denial := x.upstream.denial(); {
	case x.hijacked:
	case denial != nil:
		x.answer(reasonAnswer(denial.Reason, denial.Public()))
	case x.body.malformed.Load() && x.ctx.Err() == nil && !x.conn.stopped.Load():
		x.answer(refusalAnswer(x.client.Refuse(relay.BadRequest, errMalformed)))
	default:
		x.answer(newAnswer(http.StatusBadGateway, "http_response_incomplete", x.dst.String()+" gave no valid HTTP response"))
	}
	x.closeUpstream()
}

func (x *exchange) answer(a httpAnswer) {
	maps.Copy(x.Header(), a.header)
	x.closeIfUnread()
	x.WriteHeader(a.status)
	_, _ = io.WriteString(x, a.body) // the server notices a failure itself
}

func (x *exchange) finish() {
	switch {
	case !x.whole || x.hijacked && x.upstream.wasCut():
		x.client.Abort() // a clean end could pass for a whole response
	case x.body.unread.Load() && !x.hijacked:
		x.conn.stopReading()
		x.then = x.linger
	}
	if x.hijacked {
		close(x.finished)
	}
}

// Unwrap lets http.ResponseController reach the server's writer.
func (x *exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }

// Hijack implements http.Hijacker. It puts back what the server had read ahead,
// which ReverseProxy would lose.
func (x *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(x.ResponseWriter).Hijack()
	if err == nil {
		ahead, _ := buffers.Peek(buffers.Reader.Buffered())
		x.conn.unread(ahead)
		x.hijacked = true
	}
	return conn, buffers, err
}

// A requestBody knows how far it has been read.
type requestBody struct {
	io.Reader
	unread, malformed atomic.Bool
}

func (b *requestBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if errors.Is(err, io.EOF) {
		b.unread.Store(false)
	} else if err != nil {
		b.malformed.Store(true)
	}
	return n, err
}

// Close leaves the body to the server, since closing it would wait for the rest.
func (*requestBody) Close() error { return nil }

const bodyBufferSize = 32 << 10

var bodyBufferPool = sync.Pool{New: func() any { return new([bodyBufferSize]byte) }}

// bodyBuffers implements httputil.BufferPool.
type bodyBuffers struct{}

func (bodyBuffers) Get() []byte  { return bodyBufferPool.Get().(*[bodyBufferSize]byte)[:] }
func (bodyBuffers) Put(b []byte) { bodyBufferPool.Put((*[bodyBufferSize]byte)(b)) }
