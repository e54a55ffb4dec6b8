package proxyrelay

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"syscall"

	"github.com/wgft/wgft/internal/socks5"
	"github.com/wgft/wgft/policy"
	"github.com/wgft/wgft/relay"
)

// A translation is how one reason is said in each protocol.
type translation struct {
	code       socks5.Code
	status     int
	proxyError string // from RFC 9209's registry
}

var (
	forbidden = translation{socks5.NotAllowed, http.StatusForbidden, "http_request_denied"}
	overLimit = translation{socks5.NotAllowed, http.StatusTooManyRequests, "http_request_denied"}
	full      = translation{socks5.GeneralFailure, http.StatusServiceUnavailable, "connection_limit_reached"}

	translations = map[policy.Reason]translation{
		policy.SourceCap:    overLimit,
		policy.SourceRate:   overLimit,
		policy.UserFlows:    overLimit,
		policy.UserSources:  overLimit,
		policy.Quota:        overLimit,
		policy.Protected:    {socks5.NotAllowed, http.StatusForbidden, "destination_ip_prohibited"},
		policy.AuthFailed:   {socks5.NotAllowed, http.StatusProxyAuthRequired, "http_request_denied"},
		relay.TunnelDown:    {socks5.NetworkUnreachable, http.StatusServiceUnavailable, "destination_unavailable"},
		relay.ResolveFailed: {socks5.HostUnreachable, http.StatusBadGateway, "dns_error"},
		relay.Refused:       {socks5.ConnectionRefused, http.StatusBadGateway, "connection_refused"},
		relay.Unreachable:   {socks5.HostUnreachable, http.StatusBadGateway, "destination_ip_unroutable"},
		relay.Timeout:       {socks5.TTLExpired, http.StatusGatewayTimeout, "connection_timeout"},
		relay.BadRequest:    {socks5.GeneralFailure, http.StatusBadRequest, "http_request_error"},
	}
)

func translate(reason policy.Reason) translation {
	if t, ok := translations[reason]; ok {
		return t
	}
	if reason.Kind() != "" {
		return forbidden
	}
	return full // the Pool's reasons and the queue's
}

func socksCode(refusal *relay.Refusal) socks5.Code {
	if refusal.Reason == relay.Unreachable && errors.Is(refusal, syscall.ENETUNREACH) {
		return socks5.NetworkUnreachable
	}
	return translate(refusal.Reason).code
}

// An httpAnswer is a response that the proxy itself makes.
type httpAnswer struct {
	status int
	header http.Header
	body   string
}

func refusalAnswer(refusal *relay.Refusal) httpAnswer {
	return reasonAnswer(refusal.Reason, refusal.Public())
}

func reasonAnswer(reason policy.Reason, sentence string) httpAnswer {
	t := translate(reason)
	if reason == policy.AuthFailed {
		sentence = "this proxy needs a right user name and password" // one answer for every way to be wrong
	}
	answer := newAnswer(t.status, fmt.Sprintf("%s; details=%q", t.proxyError, reason), sentence)
	if reason == policy.AuthFailed {
		answer.header.Set("Proxy-Authenticate", `Basic realm="wgft", charset="UTF-8"`)
	}
	return answer
}

func newAnswer(status int, proxyError, sentence string) httpAnswer {
	body := "wgft: " + sentence + "\n"
	return httpAnswer{status, http.Header{
		"Proxy-Status":           {"wgft; error=" + proxyError},
		"Content-Type":           {"text/plain; charset=utf-8"},
		"Content-Length":         {strconv.Itoa(len(body))},
		"X-Content-Type-Options": {"nosniff"},
		"Cache-Control":          {"no-store"},
	}, body}
}
