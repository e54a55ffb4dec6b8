package proxyrelay

import (
	"bytes"
	"cmp"
	"errors"
	"net"
	"net/http"
	"strings"

	"github.com/wgft/wgft/policy"
	"github.com/wgft/wgft/relay"
)

// These quote nothing of the request, which may hold secrets.
var (
	errMalformed  = errors.New("the HTTP request is malformed")
	errAuthority  = errors.New("the target of CONNECT has a login or a path; want host:port alone")
	errNotProxied = errors.New("this port is a proxy, not a web site; set it as the client's HTTP or SOCKS5 proxy")
	errScheme     = errors.New("only http:// URLs can be fetched by the proxy; use CONNECT for anything else")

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
		case errors.Is(head.err, errHeadTooLarge) || errors.Is(head.err, errURLTooLong):
			s.refuseHTTP(nil, s.client.Refuse(relay.BadRequest, head.err))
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
			s.servePlain(head.message())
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
	case request.Method == http.MethodConnect && strings.ContainsAny(request.RequestURI, "@/?"):
		return policy.Destination{}, errAuthority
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
