package admin

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/wgft/wgft/internal/statedir"
	"github.com/wgft/wgft/tunnel"
)

// A guest is a "wgft exec" or a "wgft stdio". It asks with an HTTP request on
// the admin socket, which then carries frames until one side closes it:
//
//	stdio: Welcome <-, then Data... End in each direction
//	exec:  Welcome <-, the TUN's descriptor ->, Welcome <-, and End -> once the command has ended
//
// The daemon may send Failure at any point. It closes when the last byte has left.

// GuestRequest says who a guest is and what it wants.
type GuestRequest struct {
	// To is the HOST:PORT of a stream; without it the guest brings a TUN.
	To   string `json:"to,omitempty"`
	Via  string `json:"via,omitempty"`
	User string `json:"user,omitempty"`
	// Config is the full path of the .toml that the daemon must be running, if any.
	Config string `json:"config,omitempty"`
	// Tunnels are the wg-quick files that the daemon must hold, in order of preference.
	Tunnels []Session `json:"tunnels,omitempty"`
}

// A Session is what only one process at a time can have with a server.
type Session struct {
	File string           `json:"file"`
	Own  tunnel.PublicKey `json:"own"`
	Peer tunnel.PublicKey `json:"peer,omitzero"`
}

// SessionOf names a tunnel's session with the first peer that it calls.
func SessionOf(file string, c tunnel.Config) Session {
	s := Session{File: file, Own: c.PrivateKey.Public()}
	for _, peer := range c.Peers {
		if !peer.Endpoint.IsZero() {
			s.Peer = peer.PublicKey
			break
		}
	}
	return s
}

// Welcome is the daemon's answer to a guest that it takes.
type Welcome struct {
	User     string   `json:"user"`
	Search   []string `json:"search,omitempty"` // the way out's search domains
	Warnings []string `json:"warnings,omitempty"`
}

// A Host is a daemon that takes guests.
type Host interface {
	// Admit refuses a guest, or returns the function that serves it, which must
	// be called and owns the link. With a nil link it only cleans up.
	Admit(GuestRequest) (serve func(*Link), err error)
}

func serveGuest(host Host, w http.ResponseWriter, r *http.Request) {
	var request GuestRequest
	r.Body = http.MaxBytesReader(w, r.Body, maxBody)
	err := readBody(r, &request)
	if !onSocket(r) {
		err = Errorf(http.StatusForbidden, "exec and stdio are served only on the admin socket")
	}
	var serve func(*Link)
	if err == nil {
		serve, err = host.Admit(request)
	}
	if err != nil {
		reply(w, nil, err)
		return
	}
	conn, _, err := http.NewResponseController(w).Hijack() // the guest says nothing until it is welcomed
	if err != nil {
		serve(nil)
		return
	}
	// If this fails, so does the link's first use.
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: wgft-guest\r\n\r\n")
	serve(&Link{conn: conn.(*net.UnixConn), in: conn})
}

// ErrNoDaemon means that nothing in the state directory answered a guest.
var ErrNoDaemon = errors.New("no wgft is running with the state directory")

// Visit asks the daemon to take a guest. A daemon's refusal is an *Error.
func (c *Client) Visit(ctx context.Context, guest GuestRequest) (*Link, error) {
	body, err := json.Marshal(guest)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequest("POST", "http://wgft"+prefix+"guests", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	conn, err := statedir.Dial(ctx, c.dir)
	if err != nil {
		return nil, fmt.Errorf("%w %s: %w", ErrNoDaemon, c.dir, err)
	}
	in := bufio.NewReader(conn)
	var response *http.Response
	if err = errors.Join(conn.SetDeadline(time.Now().Add(time.Minute)), request.Write(conn)); err == nil {
		response, err = http.ReadResponse(in, request)
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("%w %s: %w", ErrNoDaemon, c.dir, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusSwitchingProtocols {
		defer conn.Close()
		return nil, refusalIn(response)
	}
	return &Link{conn: conn.(*net.UnixConn), in: in}, conn.SetDeadline(time.Time{})
}

// A frame is its kind, a 16-bit length and that many bytes.
const (
	dataFrame byte = iota
	endFrame
	welcomeFrame
	failureFrame

	maxFrame = 1<<16 - 1
)

// ErrLinkLost means that the other side of a Link went without a word.
var ErrLinkLost = errors.New("the connection between wgft and its daemon was lost")

// A Link joins a guest to its daemon. Unlike a bare socket, it tells a stream
// that has ended from one that was cut. One goroutine may read while others write.
type Link struct {
	conn   *net.UnixConn
	in     io.Reader
	unread int // of a data frame

	sending sync.Mutex
}

func (l *Link) send(kind byte, payload []byte) error {
	l.sending.Lock()
	defer l.sending.Unlock()
	header := binary.BigEndian.AppendUint16([]byte{kind}, uint16(len(payload)))
	if _, err := (&net.Buffers{header, payload}).WriteTo(l.conn); err != nil {
		return ErrLinkLost
	}
	return nil
}

// next reads a frame's header, or the whole of a failure.
func (l *Link) next() (kind byte, size int, err error) {
	var header [3]byte
	if _, err := io.ReadFull(l.in, header[:]); err != nil {
		return 0, 0, ErrLinkLost
	}
	kind, size = header[0], int(binary.BigEndian.Uint16(header[1:]))
	if kind != failureFrame {
		return kind, size, nil
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(l.in, text); err != nil {
		return 0, 0, ErrLinkLost
	}
	return 0, 0, errors.New(string(text))
}

// Read returns io.EOF only where the other side called CloseWrite.
func (l *Link) Read(p []byte) (int, error) {
	for l.unread == 0 {
		kind, size, err := l.next()
		switch {
		case err != nil:
			return 0, err
		case kind == endFrame:
			return 0, io.EOF
		case kind != dataFrame:
			return 0, ErrLinkLost
		}
		l.unread = size
	}
	n, err := l.in.Read(p[:min(len(p), l.unread)])
	if l.unread -= n; err != nil {
		return n, ErrLinkLost
	}
	return n, nil
}

func (l *Link) Write(p []byte) (n int, err error) {
	for n < len(p) {
		piece := p[n:min(len(p), n+maxFrame)]
		if err := l.send(dataFrame, piece); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}

// Probe fails if the other side has gone, which a reader that is held up would not notice.
func (l *Link) Probe() error { return l.send(dataFrame, nil) }

// CloseWrite ends this side's data.
func (l *Link) CloseWrite() error { return l.send(endFrame, nil) }

// Fail makes the other side's next read fail with why's text, if it still listens.
func (l *Link) Fail(why error) {
	text := why.Error()
	_ = l.conn.SetWriteDeadline(time.Now().Add(time.Second)) // a link that is closed needs none
	_ = l.send(failureFrame, []byte(text[:min(len(text), maxFrame)]))
}

// Greet sends a Welcome.
func (l *Link) Greet(welcome Welcome) error {
	text, err := json.Marshal(welcome)
	if err != nil || len(text) > maxFrame {
		return errors.New("the tunnel's search domains are too many")
	}
	return l.send(welcomeFrame, text)
}

// AwaitWelcome waits for Greet or Fail.
func (l *Link) AwaitWelcome() (welcome Welcome, err error) {
	kind, size, err := l.next()
	if err != nil {
		return welcome, err
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(l.in, text); err != nil || kind != welcomeFrame {
		return welcome, ErrLinkLost
	}
	return welcome, json.Unmarshal(text, &welcome)
}

// AwaitClose waits, once the other side's data has ended, until it closes or fails.
func (l *Link) AwaitClose() error {
	if _, err := io.Copy(io.Discard, l); !errors.Is(err, ErrLinkLost) {
		return err
	}
	return nil
}

// Socket returns the connection beneath, to pass a descriptor between frames or set a deadline.
func (l *Link) Socket() *net.UnixConn { return l.conn }

// Close closes the link.
func (l *Link) Close() error { return l.conn.Close() }
