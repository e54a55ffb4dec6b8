package proxyrelay

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/wgft/wgft/netstack"
	"github.com/wgft/wgft/relay"
)

// In these tests "|" stands for CRLF, and each case begins with its RFC and section.
var onTheWire = strings.NewReplacer("|", "\r\n").Replace

const (
	get        = "GET http://far.test/ HTTP/1.1|Host: far.test|"
	post       = "POST http://far.test/ HTTP/1.1|Host: far.test|"
	gotGet     = "GET / HTTP/1.1|Host: far.test|"
	gotPost    = "POST / HTTP/1.1|Host: far.test|"
	empty      = "HTTP/1.1 204 No Content||"
	heardEmpty = "HTTP/1.1 204 No Content|Date: now||"
	emptyTo10  = "HTTP/1.0 204 No Content|Connection: close|Date: now||"
	lastEmpty  = "HTTP/1.1 204 No Content|Connection: close|Date: now||"
)

// A scriptedOrigin reads a request, tells of it, replies and closes.
type scriptedOrigin struct {
	*gateway
	scripts chan [2]string // what it expects, and its reply
	asked   chan string
}

func newScriptedOrigin(t *testing.T) scriptedOrigin {
	o := scriptedOrigin{newGateway(t, Rule{}), make(chan [2]string, 1), make(chan string, 1)}
	o.far.ServeTCP(80, func(c *netstack.Conn) {
		script, asked := <-o.scripts, readHead(c)
		if body, asExpected := strings.CutPrefix(script[0], asked); asExpected {
			read, _ := io.ReadAll(io.LimitReader(c, int64(len(body))))
			asked += string(read)
		}
		o.asked <- asked
		_, _ = io.WriteString(c, script[1])
	})
	return o
}

var presentDate = regexp.MustCompile(`Date: \w+, \d+ \w+ 2\d+ [\d:]+ GMT`)

// hear returns all that a client gets. Unless the proxy is to close, the client does.
func (g *gateway) hear(sent string, proxyCloses bool) string {
	g.Helper()
	c := g.dial().send(onTheWire(sent))
	defer c.conn.Close()
	if !proxyCloses {
		g.must(c.conn.CloseWrite())
	}
	heard, err := io.ReadAll(c)
	if err != nil {
		g.Errorf("after %.60q: %v", sent, err)
	}
	return presentDate.ReplaceAllString(string(heard), "Date: now")
}

func TestWhatIsForwardedFollowsTheRFCs(t *testing.T) {
	o := newScriptedOrigin(t)
	for name, c := range map[string]struct{ sent, forwarded, reply, heard string }{
		"9112 2.2 empty lines first": {sent: "|\n" + get + "|"},
		"9112 2.2 bare LF":           {sent: "GET http://far.test/ HTTP/1.1\nHost: far.test\n\n"},
		"9112 2.3 own version":       {reply: "HTTP/1.0 204 Nothing||"},
		"9112 3.2.1 empty path":      {sent: "GET http://far.test?a HTTP/1.1|Host: x||", forwarded: "GET /?a HTTP/1.1|Host: far.test||"},
		"9112 3.2.2 Host replaced":   {sent: "GET HTTP://far.test:80/ HTTP/1.1|Host: other.test||", forwarded: "GET / HTTP/1.1|Host: far.test:80||"},
		"9112 3.2.4 OPTIONS *":       {sent: "OPTIONS http://far.test HTTP/1.1|Host: x||", forwarded: "OPTIONS * HTTP/1.1|Host: far.test||"},
		"9112 3.2.4 OPTIONS /":       {sent: "OPTIONS http://far.test? HTTP/1.1|Host: x||", forwarded: "OPTIONS /? HTTP/1.1|Host: far.test||"},
		"9112 5.1 space before colon": {
			reply: "HTTP/1.1 204 No Content|a-b : 1|Keep-Alive : 1||", heard: "HTTP/1.1 204 No Content|A-B: 1|Date: now||"},
		"9112 5.2 folded lines": {
			get + "A: 1|\t2||", gotGet + "A: 1 2||", "HTTP/1.1 204 No Content|B: 1| 2||", "HTTP/1.1 204 No Content|B: 1 2|Date: now||"},
		"9112 6.1 no chunks to 1.0": {
			sent: "GET http://far.test/ HTTP/1.0||", reply: "HTTP/1.1 200 OK|Transfer-Encoding: chunked||1|a|0|Sum: 1||",
			heard: "HTTP/1.0 200 OK|Connection: close|Date: now||a"},
		"9112 6.1 request with both lengths": {
			sent: post + "Content-Length: 3|Transfer-Encoding: chunked||1;x=y|a|0||" + get + "|", forwarded: gotPost + "Transfer-Encoding: chunked||1|a|0||", heard: lastEmpty},
		"9112 6.3 response with both lengths": {
			reply: "HTTP/1.1 200 OK|Content-Length: 3|Transfer-Encoding: chunked||1|a|0||", heard: "HTTP/1.1 200 OK|Date: now|Transfer-Encoding: chunked||1|a|0||"},
		"9112 6.3 bytes after a response": {reply: empty + "HTTP/1.1 200 OK||"},
		"9112 6.3 HEAD": {
			"HEAD http://far.test/ HTTP/1.1|Host: x||", "HEAD / HTTP/1.1|Host: far.test||", "HTTP/1.1 200 OK|Content-Length: 9||", "HTTP/1.1 200 OK|Content-Length: 9|Date: now||"},
		"9112 7.4 TE":               {sent: get + "TE: gzip, trailers|Connection: TE||", forwarded: gotGet + "Connection: TE|Te: trailers||"},
		"9112 9.3 1.0 is not kept":  {sent: "GET http://far.test/ HTTP/1.0|Connection: keep-alive||", heard: emptyTo10},
		"9112 9.6 close":            {sent: get + "Connection: close||" + get + "|", heard: lastEmpty},
		"9112 9.6 close in stages":  {sent: get + "Connection: close||" + strings.Repeat("|", 16<<10), heard: lastEmpty},
		"9110 4.2.4 no userinfo on": {sent: "GET http://al:secret@far.test/ HTTP/1.1|Host: x||"},
		"9110 5.3 order of values":  {sent: get + "A: 2|Authorization: x|A: 1||", forwarded: gotGet + "A: 2|A: 1|Authorization: x||"},
		"9110 6.6.1 Date is kept": {
			reply: "HTTP/1.1 204 No Content|Date: Sun, 06 Nov 1994 08:49:37 GMT||", heard: "HTTP/1.1 204 No Content|Date: Sun, 06 Nov 1994 08:49:37 GMT||"},
		"9110 7.6.1 request": {
			sent: get + "Connection: a, x-forwarded-for|A: 1|X-Forwarded-For: x|Keep-Alive: 1|Proxy-Connection: x|Proxy-Authorization: x|Upgrade: x||"},
		"9110 7.6.1 response":         {reply: "HTTP/1.1 204 No Content|Connection: a|A: 1|Keep-Alive: 1|Proxy-Authenticate: x|Upgrade: x||"},
		"9110 7.6.1 closing response": {reply: "HTTP/1.1 204 No Content|Connection: close, a|A: 1||"},
		"9110 7.6.1 interim response": {
			reply: "HTTP/1.1 103 Early Hints|Connection: a|A: 1|Keep-Alive: 1|Link: x||HTTP/1.1 204 No Content|Connection: close, b|B: 1||",
			heard: "HTTP/1.1 103 Early Hints|Link: x||" + heardEmpty},
		"9110 7.6.1 trailers": {
			post + "Connection: a|Transfer-Encoding: chunked|Trailer: A, B||0|A: 1|B: 2||", gotPost + "Transfer-Encoding: chunked|Trailer: B||0|B: 2||",
			"HTTP/1.1 200 OK|Connection: c|Transfer-Encoding: chunked|Trailer: C, D||1|a|0|C: 1|D: 2||",
			"HTTP/1.1 200 OK|Connection: close|Trailer: D|Date: now|Transfer-Encoding: chunked||1|a|0|D: 2||"},
		"9110 7.6.2 counts down": {
			sent: "TRACE http://far.test/ HTTP/1.1|Host: x|Max-Forwards: 1||", forwarded: "TRACE / HTTP/1.1|Host: far.test|Max-Forwards: 0||"},
		"9110 7.6.2 a huge count": {
			sent:      "OPTIONS http://far.test/ HTTP/1.1|Host: x|Max-Forwards: 99999999999999999999||",
			forwarded: "OPTIONS / HTTP/1.1|Host: far.test|Max-Forwards: 4294967294||"},
		"9110 7.6.2 other methods": {sent: get + "Max-Forwards: 0||", forwarded: gotGet + "Max-Forwards: 0||"},
		"9110 7.7 path and query": {
			sent: "GET http://far.test//a/../%7e%2F?%zz;+ HTTP/1.1|Host: x||", forwarded: "GET //a/../%7e%2F?%zz;+ HTTP/1.1|Host: far.test||"},
		"9110 7.7 content": {
			reply: "HTTP/1.1 200 OK|Content-Encoding: gzip|Content-Length: 1||a", heard: "HTTP/1.1 200 OK|Content-Encoding: gzip|Content-Length: 1|Date: now||a"},
		"9110 7.8 no upgrade of 1.0": {sent: "GET http://far.test/ HTTP/1.0|Connection: Upgrade|Upgrade: x||", heard: emptyTo10},
		"9110 8.6 no length in 204":  {reply: "HTTP/1.1 204 No Content|Content-Length: 0||"},
		"9110 10.1.1 Expect in 1.0": {
			sent: "POST http://far.test/ HTTP/1.0|Expect: 100-continue|Content-Length: 1||a", forwarded: gotPost + "Content-Length: 1||a", heard: emptyTo10},
		"9110 15.2 no 1xx to 1.0": {sent: "GET http://far.test/ HTTP/1.0||", reply: "HTTP/1.1 103 Early Hints|Link: x||" + empty, heard: emptyTo10},
		"9209 2 others' members": {
			reply: "HTTP/1.1 204 No Content|Proxy-Status: cdn||", heard: "HTTP/1.1 204 No Content|Proxy-Status: cdn|Date: now||"},
	} {
		forwarded, want := onTheWire(cmp.Or(c.forwarded, gotGet+"|")), onTheWire(cmp.Or(c.heard, heardEmpty))
		o.scripts <- [2]string{forwarded, onTheWire(cmp.Or(c.reply, empty))}
		if heard := o.hear(cmp.Or(c.sent, get+"|"), strings.Contains(want, "Connection: close")); heard != want {
			t.Errorf("%s: the client heard %q, want %q", name, heard, want)
		}
		select {
		case asked := <-o.asked:
			if asked != forwarded {
				t.Errorf("%s: the origin was asked %q, want %q", name, asked, forwarded)
			}
		case <-o.scripts:
			t.Errorf("%s: the origin was not asked", name)
		}
	}
	o.takeRefusals()
}

func TestInvalidRequestsAreRefusedAsTheRFCsSay(t *testing.T) {
	g := newGateway(t, Rule{})
	origins := g.serveHeads(80)
	for name, c := range map[string]struct {
		sent   string
		status int
	}{
		"9112 2.2 bare CR":             {get + "A: 1\r2||", 400},
		"9112 2.2 bare CR first":       {"\r" + get + "|", 400},
		"9112 2.2 space before fields": {"GET http://far.test/ HTTP/1.1| Host: x||", 400},
		"9112 3 long target":           {"GET http://far.test/" + strings.Repeat("a", 2*maxHeadBytes) + " HTTP/1.1||", 414},
		"9112 3 space in the target":   {"GET http://far.test/a b HTTP/1.1|Host: x||", 400},
		"9112 3.2 no Host":             {"GET http://far.test/ HTTP/1.1||", 400},
		"9112 3.2 two Hosts":           {get + "Host: far.test||", 400},
		"9112 3.2 bad Host":            {"GET http://far.test/ HTTP/1.1|Host: a b||", 400},
		"9112 3.2.3 a path":            {"CONNECT far.test:80/a HTTP/1.1|Host: x||", 400},
		"9112 3.2.3 userinfo":          {"CONNECT al@far.test:80 HTTP/1.1|Host: x||", 400},
		"9112 5.1 space before colon":  {get + "A : 1||", 400},
		"9112 5.1 the same in CONNECT": {"CONNECT far.test:80 HTTP/1.1|Host: x|A : 1||", 400},
		"9112 6.1 chunks in 1.0":       {"POST http://far.test/ HTTP/1.0|transfer-encoding: chunked|Content-Length: 3||0||", 400},
		"9112 6.3 chunked is not last": {post + "Transfer-Encoding: chunked, gzip||", 400},
		"9112 6.3 two lengths":         {post + "Content-Length: 1|Content-Length: 2||ab", 400},
		"9112 6.3 a signed length":     {post + "Content-Length: +1||a", 400},
		"9110 4.2.1 no host":           {"GET http://:80/ HTTP/1.1|Host: far.test||", 400},
		"9110 5.4 large fields":        {get + "A: " + strings.Repeat("a", 2*maxHeadBytes) + "||", 431},
		"9110 5.5 NUL":                 {get + "A: \x00||", 400},
		"9110 9.3.6 no port":           {"CONNECT far.test: HTTP/1.1|Host: x||", 400},
		"9110 9.3.6 bad port":          {"CONNECT far.test:65616 HTTP/1.1|Host: x||", 400},
	} {
		if heard := g.hear(c.sent, false); !strings.HasPrefix(heard, fmt.Sprint("HTTP/1.1 ", c.status)) || !strings.Contains(heard, "Connection: close") {
			t.Errorf("%s: the client heard %.200q, want %d and a close", name, heard, c.status)
			continue
		}
		g.takeRefusals(relay.BadRequest)
	}
	if origins.Load() != 0 {
		t.Error("one was forwarded")
	}
}

func TestInvalidResponsesBecome502WithTheirErrorType(t *testing.T) {
	o := newScriptedOrigin(t)
	for reply, want := range map[string]string{
		"":                      "connection_terminated",
		"HTTP/1.1 200 OK|A: 1|": "http_response_incomplete",
		"HTTP/1.1 101 Unasked|Connection: Upgrade|Upgrade: x||": "http_upgrade_failed",
		"SSH-2.0|":                                                         "http_protocol_error",
		"HTTP/1.1 099 Low||":                                               "http_protocol_error",
		"HTTP/1.1 200 OK|A: 1\r2||":                                        "http_protocol_error",
		"HTTP/1.1 200 OK|Content-Length: 1, 2||":                           "http_protocol_error",
		"HTTP/1.1 200 OK|Transfer-Encoding : chunked||0||":                 "http_protocol_error",
		"HTTP/1.0 200 OK|Transfer-Encoding: chunked||0||":                  "http_protocol_error",
		"HTTP/1.1 200 OK|A: " + strings.Repeat("a", 5*maxHeadBytes) + "||": "http_response_header_section_size",
	} {
		o.scripts <- [2]string{"", onTheWire(reply)}
		if heard := o.hear(get+"|", false); !strings.HasPrefix(heard, "HTTP/1.1 502 ") || !strings.Contains(heard, "Proxy-Status: wgft; error="+want+"\r\n") {
			t.Errorf("%.60q: the client heard %q, want 502 with %s", reply, heard, want)
		}
		<-o.asked
	}
	o.takeRefusals()
}

func TestTheProxyAnswersWhenMaxForwardsIsZero(t *testing.T) {
	g := newGateway(t, Rule{Auth: true})
	origins := g.serveHeads(80)
	c := g.dial()
	if r := c.send(request("al", "OPTIONS", "http://far.test/", "Max-Forwards: 0")).expectResponse(200, ""); r.body != "" {
		t.Errorf("OPTIONS got %q", r.body)
	}
	r := c.send(request("al", "TRACE", "http://far.test/a", "Max-Forwards: 0", "Cookie: secret", "Authorization: secret")).
		expectResponse(200, onTheWire("TRACE http://far.test/a HTTP/1.1|Max-Forwards: 0||"))
	if r.header.Get("Content-Type") != "message/http" || origins.Load() != 0 {
		t.Errorf("TRACE got %v, and the origin %d connections", r.header, origins.Load())
	}
}
