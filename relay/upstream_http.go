package relay

import (
	"bufio"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"syscall"

	"github.com/wgft/wgft/policy"
)

const maxConnectReply = 16 << 10

func (p *proxyNetwork) connectHTTP(stream Stream, to netip.AddrPort) error {
	target := policy.AddrDestination(to)
	if isUnresolved(to.Addr()) {
		target = policy.Destination{Name: to.Addr().Zone(), Port: to.Port()}
	}
	request := fmt.Appendf(nil, "CONNECT %[1]s HTTP/1.1\r\nHost: %[1]s\r\n", target)
	if p.Username != "" {
		request = fmt.Appendf(request, "Proxy-Authorization: Basic %s\r\n", base64.StdEncoding.EncodeToString([]byte(p.Username+":"+p.Password)))
	}
	if _, err := stream.Write(append(request, "\r\n"...)); err != nil {
		return err
	}
	status, err := readConnectStatus(stream)
	switch {
	case err != nil || status/100 == 2:
		return err
	case status == http.StatusProxyAuthRequired:
		return p.down(p.loginRefused())
	case status == http.StatusGatewayTimeout:
		return syscall.ETIMEDOUT
	}
	return fmt.Errorf("the proxy answered %d %s", status, http.StatusText(status))
}

// readConnectStatus quotes none of the reply, which may repeat the login.
func readConnectStatus(stream io.Reader) (int, error) {
	reader := bufio.NewReaderSize(byteReader{io.LimitReader(stream, maxConnectReply)}, 256)
	for {
		reply, err := http.ReadResponse(reader, &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // the body is the flow
		if err != nil {
			return 0, errors.New("the proxy sent no valid HTTP reply")
		}
		if reply.StatusCode >= http.StatusOK {
			return reply.StatusCode, nil
		}
	}
}
