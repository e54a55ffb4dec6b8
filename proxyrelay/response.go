package proxyrelay

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/textproto"
	"strings"
	"sync"
)

const maxResponseHeadBytes = 4 * maxHeadBytes

// An originFault says what was wrong with a response, as an error type of RFC 9209.
type originFault string

const (
	noResponse      originFault = "connection_terminated"
	partialResponse originFault = "http_response_incomplete"
	hugeResponse    originFault = "http_response_header_section_size"
	invalidResponse originFault = "http_protocol_error"
)

func (f originFault) Error() string { return string(f) }

// roundTrip returns a response that is fit to forward, or an originFault.
func (u *upstream) roundTrip(request *http.Request) (*http.Response, error) {
	u.heard.start()
	response, err := u.http.RoundTrip(request)
	heard := u.heard.stop()
	switch {
	case err == nil && mendResponse(response, heard):
		return response, nil
	case err == nil:
		response.Body.Close()
	case len(heard) == 0:
		return nil, noResponse
	case len(heard) >= maxResponseHeadBytes:
		return nil, hugeResponse
	case errors.Is(err, io.ErrUnexpectedEOF) || u.wasCut():
		return nil, partialResponse
	}
	return nil, invalidResponse
}

// mendResponse makes up for what net/http overlooks or hides, and reports whether
// it is certain where the response ends. heard begins with its head, as sent.
func mendResponse(response *http.Response, heard []byte) bool {
	for sent, values := range response.Header {
		if name := strings.TrimRight(sent, " "); name != sent { // RFC 9112, 5.1
			if name = http.CanonicalHeaderKey(name); name == "Content-Length" || name == "Transfer-Encoding" {
				return false
			}
			delete(response.Header, sent)
			response.Header[name] = append(response.Header[name], values...)
		}
	}
	// net/http deletes a Connection that holds "close", and HTTP/1.0's Transfer-Encoding.
	if http10 := !response.ProtoAtLeast(1, 1); http10 || response.Close {
		sent := finalHeader(heard, response.Status)
		if http10 && sent["Transfer-Encoding"] != nil { // RFC 9112, 6.1
			return false
		}
		response.Header["Connection"] = sent["Connection"]
	}
	return response.StatusCode >= http.StatusContinue
}

// finalHeader skips the interim responses, and returns the fields after status.
func finalHeader(heard []byte, status string) textproto.MIMEHeader {
	for heads := textproto.NewReader(bufio.NewReader(bytes.NewReader(heard))); ; {
		line, _ := heads.ReadLine() // the error comes again
		if header, err := heads.ReadMIMEHeader(); err != nil || strings.HasSuffix(line, status) {
			return header
		}
	}
}

// A recorder keeps the first bytes that an origin sends after a request.
type recorder struct {
	mu    sync.Mutex
	on    bool
	bytes []byte
}

func (r *recorder) start() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.on = true
}

func (r *recorder) add(b []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.on && len(r.bytes) < maxResponseHeadBytes {
		r.bytes = append(r.bytes, b...)
	}
}

func (r *recorder) stop() (heard []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	heard, r.bytes, r.on = r.bytes, nil, false
	return heard
}
