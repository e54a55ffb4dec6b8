package netstack

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const (
	dnsPort = 53
	// A question goes to the next server, or the same one again, after
	// dnsRetry; a late answer from any of them still counts.
	dnsRetry   = 700 * time.Millisecond
	dnsTimeout = 5 * time.Second
	// dnsPayload is the largest UDP answer asked for; it needs no fragments.
	dnsPayload = 1232
)

type dnsReply struct {
	message *dns.Msg
	server  netip.AddrPort
}

// exchange asks the servers in turn until one gives an answer or says that there
// is none.
func (s *Stack) exchange(servers []netip.Addr, question dns.Question) (*dns.Msg, error) {
	failure := func(reason string) *net.DNSError {
		return &net.DNSError{Name: strings.TrimSuffix(question.Name, "."), Err: reason}
	}
	query := new(dns.Msg).SetQuestion(question.Name, question.Qtype).SetEdns0(dnsPayload, false)
	wire, err := query.Pack()
	if err != nil {
		return nil, failure("not a valid name")
	}
	replies := make(chan dnsReply, len(servers))
	socket, err := s.ListenUDP(netip.AddrPort{}, replyFilter(query, servers, replies))
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	ctx, cancel := context.WithTimeout(context.Background(), dnsTimeout)
	defer cancel()

	hopeful, problem := slices.Clone(servers), ""
	giveUpOn := func(server netip.Addr, why string) {
		hopeful = slices.DeleteFunc(hopeful, func(other netip.Addr) bool { return other == server })
		problem = fmt.Sprintf("the tunnel's DNS server %s %s", server, why)
	}
	for turn := 0; len(hopeful) > 0; turn++ {
		server := hopeful[turn%len(hopeful)]
		if _, err := s.Source(server); err != nil {
			giveUpOn(server, "cannot be reached: "+err.Error())
			continue
		}
		// A query that the link has no room for is retried like a lost one.
		_, _ = socket.Send([]Datagram{{Payload: wire, Remote: netip.AddrPortFrom(server, dnsPort)}})
		select {
		case reply := <-replies:
			message, err := s.completeReply(ctx, query, reply)
			if err == nil {
				return message, nil
			}
			giveUpOn(reply.server.Addr(), err.Error())
		case <-time.After(dnsRetry):
		case <-s.link.done:
			return nil, net.ErrClosed
		case <-ctx.Done():
			silence := failure(fmt.Sprintf("no answer from the tunnel's DNS servers %v within %v", hopeful, dnsTimeout))
			silence.IsTimeout = true
			return nil, silence
		}
	}
	return nil, failure(problem)
}

// replyFilter passes on only what one of the servers says to this very query.
func replyFilter(query *dns.Msg, servers []netip.Addr, replies chan<- dnsReply) func([]Datagram) {
	id, question := query.Id, query.Question[0]
	return func(batch []Datagram) {
		for _, d := range batch {
			if d.Remote.Port() != dnsPort || !slices.Contains(servers, d.Remote.Addr()) {
				continue
			}
			// A truncated answer may end in the middle of a record.
			m := new(dns.Msg)
			if m.Unpack(d.Payload) != nil && !m.Truncated {
				continue
			}
			if m.Response && m.Id == id && len(m.Question) == 1 &&
				m.Question[0].Qtype == question.Qtype && strings.EqualFold(m.Question[0].Name, question.Name) {
				select {
				case replies <- dnsReply{m, d.Remote}:
				default:
				}
			}
		}
	}
}

// completeReply asks again over TCP if the answer did not fit a datagram.
func (s *Stack) completeReply(ctx context.Context, query *dns.Msg, reply dnsReply) (*dns.Msg, error) {
	message := reply.message
	if message.Truncated {
		conn, err := s.DialTCP(ctx, reply.server)
		if err == nil {
			defer conn.Close()
			message, _, err = new(dns.Client).ExchangeWithConnContext(ctx, query, &dns.Conn{Conn: conn})
		}
		if err != nil {
			return nil, fmt.Errorf("failed over TCP: %w", err)
		}
	}
	if message.Rcode != dns.RcodeSuccess && message.Rcode != dns.RcodeNameError {
		return nil, fmt.Errorf("answered %s%s", dns.RcodeToString[message.Rcode], extendedError(message))
	}
	return message, nil
}

// extendedError names the reply's RFC 8914 code, in brackets. The text beside the
// code is the server's own, and is left out.
func extendedError(reply *dns.Msg) string {
	if options := reply.IsEdns0(); options != nil {
		for _, option := range options.Option {
			if why, ok := option.(*dns.EDNS0_EDE); ok && why.InfoCode != dns.ExtendedErrorCodeOther && dns.ExtendedErrorCodeToString[why.InfoCode] != "" {
				return " (" + strings.ToLower(dns.ExtendedErrorCodeToString[why.InfoCode]) + ")"
			}
		}
	}
	return ""
}
