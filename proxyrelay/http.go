package proxyrelay

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"

	"github.com/wgft/wgft/policy"
	"github.com/wgft/wgft/relay"
)

// maxHeadBytes bounds a request line and its headers.
const maxHeadBytes = 64 << 10

// These quote nothing of the request, which may hold secrets.
var (
	errMalformed    = errors.New("the HTTP request is malformed")
	errHeadTooLarge = fmt.Errorf("the HTTP request's headers are larger than %d KiB", maxHeadBytes>>10)
	errNotProxied   = errors.New("this port is a proxy, not a web site; set it as the client's HTTP or SOCKS5 proxy")
	errScheme       = errors.New("only http:// URLs can be fetched by the proxy; use CONNECT for anything else")

	httpConnected = []byte("HTTP/1.1 200 Connection established\r\n\r\n")
)

// serveHTTP reads requests, beginning with the bytes in pending, until one is
// admitted. A CONNECT never meets net/http's server and its buffers.
func (s *session) serveHTTP(pending []byte) {
	for challenged := false; ; challenged = true {
		head := headReader{src: s, seen: pending}
		request, rest, err := head.parse()
		switch {
		case head.err != nil && challenged && len(head.seen) == 0:
			return // its 407 was the last word
		case errors.Is(head.err, errHeadTooLarge):
			s.refuseHTTP(nil, s.client.Refuse(relay.BadRequest, errHeadTooLarge))
			return
		case head.err != nil:
			s.readFailed(head.err, true)
			return
		case err != nil:
			s.refuseHTTP(nil, s.client.Refuse(relay.BadRequest, errMalformed))
			return
		}

		lease, dst, refusal := s.admitHTTP(request)
		switch {
		case refusal == nil && request.Method == http.MethodConnect:
			s.established()
			s.connectHTTP(lease, dst, rest)
		case refusal == nil:
			s.established()
			s.servePlain(head.seen)
		case refusal.Reason == policy.AuthFailed && canRetry(request, rest):
			// Some clients give up if the challenge comes with a close.
			if pending = nil; s.say(refusalAnswer(refusal).encode(request, false)) {
				continue
			}
		default:
			s.refuseHTTP(request, refusal)
		}
		return
	}
}

// canRetry reports whether the next bytes from the client will begin a request.
func canRetry(request *http.Request, rest []byte) bool {
	return len(rest) == 0 && request.ContentLength == 0 && request.ProtoAtLeast(1, 1) && !request.Close
}

// admitHTTP finds out where a request is going, and whose it is.
func (s *session) admitHTTP(request *http.Request) (*policy.Lease, policy.Destination, *relay.Refusal) {
	dst, err := httpDestination(request)
	if err != nil {
		return nil, dst, s.client.Refuse(relay.BadRequest, err)
	}
	asOrigin := http.Request{Header: http.Header{"Authorization": request.Header["Proxy-Authorization"]}}
	lease, refusal := s.identify(asOrigin.BasicAuth())
	return lease, dst, refusal
}

func httpDestination(request *http.Request) (policy.Destination, error) {
	switch url := request.URL; {
	case request.ProtoMajor != 1:
		return policy.Destination{}, errMalformed
	case request.Method == http.MethodConnect:
		return policy.ParseDestination(url.Host)
	case url.Host == "":
		return policy.Destination{}, errNotProxied
	case url.Scheme != "http":
		return policy.Destination{}, errScheme
	default:
		return policy.ParseDestination(net.JoinHostPort(url.Hostname(), cmp.Or(url.Port(), "80")))
	}
}

func (s *session) connectHTTP(lease *policy.Lease, dst policy.Destination, early []byte) {
	flow, refusal := s.client.Connect(lease, dst, bytes.Clone(early))
	if refusal != nil {
		s.sayLast(refusalAnswer(refusal).encode(nil, true), len(early) > 0)
		return
	}
	s.splice(flow, httpConnected, len(early))
}

// refuseHTTP answers and ends the session. request is nil if none could be read.
func (s *session) refuseHTTP(request *http.Request, refusal *relay.Refusal) {
	s.sayLast(refusalAnswer(refusal).encode(request, true), request == nil || request.ContentLength != 0)
}

func (a httpAnswer) encode(request *http.Request, last bool) []byte {
	response := http.Response{
		ProtoMajor: 1, ProtoMinor: 1, StatusCode: a.status, Header: a.header, Request: request, Close: last,
		Body: io.NopCloser(strings.NewReader(a.body)), ContentLength: int64(len(a.body)),
	}
	var encoded bytes.Buffer
	_ = response.Write(&encoded) // nothing here can fail
	return encoded.Bytes()
}

// A headReader parses one request's head and keeps every byte that it read, so
// that whoever goes on can have them.
type headReader struct {
	src    io.Reader
	seen   []byte
	offset int
	err    error // src's, or errHeadTooLarge
}

var lineReaders = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

// parse returns the request, whose Body must not be used, and the bytes after its head.
func (h *headReader) parse() (request *http.Request, rest []byte, err error) {
	lines := lineReaders.Get().(*bufio.Reader)
	lines.Reset(h)
	if request, err = http.ReadRequest(lines); err == nil {
		rest = h.seen[h.offset-lines.Buffered():]
	}
	lines.Reset(nil)
	lineReaders.Put(lines)
	return request, rest, err
}

// Read implements io.Reader.
func (h *headReader) Read(p []byte) (n int, err error) {
	switch {
	case h.offset < len(h.seen):
		n = copy(p, h.seen[h.offset:])
	case h.err != nil:
	case h.offset >= maxHeadBytes:
		h.err = errHeadTooLarge
	default:
		n, h.err = h.src.Read(p)
		h.seen = append(h.seen, p[:n]...)
	}
	h.offset += n
	return n, h.err
}
