package proxyrelay

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"
	"sync/atomic"

	"github.com/wgft/wgft/policy"
	"github.com/wgft/wgft/relay"
)

// An exchange is one request and its response.
type exchange struct {
	*plainSession
	http.ResponseWriter
	lease *policy.Lease
	dst   policy.Destination
	body  requestBody

	http10 bool
	last   bool // the connection ends with this exchange
	whole  bool // the response was not cut short
	// responseOptions are the fields that the origin meant for this hop alone.
	responseOptions []string
}

func newExchange(p *plainSession, w http.ResponseWriter, request *http.Request) *exchange {
	x := &exchange{plainSession: p, ResponseWriter: w, body: requestBody{request: request}, http10: !request.ProtoAtLeast(1, 1)}
	x.body.unread.Store(request.ContentLength != 0)
	// A proxy keeps no HTTP/1.0 client, and no server one that sent both chunks and a
	// length (RFC 9112, 9.3 and 6.1). net/http does not tell whether there was a length.
	x.last = request.Close || x.http10 || len(request.TransferEncoding) > 0
	return x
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
		Rewrite: rewriteRequest, Transport: x, ErrorHandler: x.failed,
		FlushInterval: -1, BufferPool: bodyBuffers{}, ErrorLog: quiet,
	}
	proxy.ServeHTTP(x, request)
	for _, name := range x.responseOptions { // by now the header holds the trailers
		x.Header().Del(name)
		x.Header().Del(http.TrailerPrefix + name)
	}
}

// WriteHeader implements http.ResponseWriter.
func (x *exchange) WriteHeader(status int) {
	header := x.Header()
	if status < http.StatusOK {
		if !x.http10 { // which has no interim responses
			dropHopByHop(header)
			x.ResponseWriter.WriteHeader(status)
		}
		return
	}
	if _, typed := header["Content-Type"]; !typed {
		header["Content-Type"] = nil // so that none is guessed
	}
	// Keep-alive is also given up when the response overtakes the request.
	if x.last = x.last || x.body.unread.Load(); x.last {
		header.Set("Connection", "close")
	}
	x.ResponseWriter.WriteHeader(status)
}

func (x *exchange) failed(_ http.ResponseWriter, _ *http.Request, err error) {
	if refusal, ok := errors.AsType[*relay.Refusal](err); ok {
		x.answer(refusalAnswer(refusal))
		return
	}
	switch denial := x.upstream.denial(); {
	case x.hijacked:
	case denial != nil:
		x.answer(reasonAnswer(denial.Reason, denial, denial.Public()))
	case x.body.malformed.Load() && x.ctx.Err() == nil && !x.conn.stopped.Load():
		x.answer(refusalAnswer(x.client.Refuse(relay.BadRequest, errMalformed)))
	default:
		fault, _ := errors.AsType[originFault](err) // ReverseProxy's own errors are about upgrades
		x.answer(errorAnswer(http.StatusBadGateway, cmp.Or(string(fault), "http_upgrade_failed"), x.dst.String()+" gave no valid HTTP response"))
	}
	x.closeUpstream()
}

func (x *exchange) answer(a httpAnswer) {
	maps.Copy(x.Header(), a.header)
	x.WriteHeader(a.status)
	_, _ = io.WriteString(x, a.body) // the server notices a failure itself
}

func (x *exchange) finish() {
	switch {
	case !x.whole || x.hijacked && x.upstream.wasCut():
		x.client.Abort() // a clean end could pass for a whole response
	case x.last && !x.hijacked:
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
	request           *http.Request
	unread, malformed atomic.Bool
}

func (b *requestBody) Read(p []byte) (int, error) {
	n, err := b.request.Body.Read(p)
	if errors.Is(err, io.EOF) {
		dropOptions(b.request.Trailer, connectionOptions(b.request.Header))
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
