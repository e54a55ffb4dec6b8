package demo

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/wgft/wgft/internal/daemon"
)

// A tour uses the gateway as any client would, and tells what it sees.
type tour struct {
	daemon *daemon.Daemon
	out    io.Writer
}

func (t tour) say(format string, args ...any) { fmt.Fprintf(t.out, format+"\n", args...) }

func (t tour) address(rule string) string { return t.daemon.Status().Rules[rule].Listen }

func (t tour) give(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	socks := &url.URL{Scheme: "socks5h", Host: t.address("proxy")}
	guest := &url.URL{Scheme: "http", Host: t.address("guests"), User: url.UserPassword("guest", "guest")}
	t.say("Both ends of a WireGuard tunnel are running in this process, without root.")
	t.say("The site %s and its DNS server exist only at the far end.", siteName)

	var page strings.Builder
	if _, err := fetch(ctx, socks, "http://"+siteName+"/", http.StatusOK, &page); err != nil {
		return err
	}
	t.say("\n1. A page by name, through SOCKS5 and the tunnel:\n   %s", strings.TrimSpace(page.String()))

	t.say("\n2. A download with no limit:")
	if err := t.download(ctx, socks, 50); err != nil {
		return err
	}
	t.say("\n3. One through the HTTP proxy as guest, whose rate is 16Mbit, once a second's burst is spent:")
	if _, err := fetch(ctx, guest, "http://"+siteName+"/mb/2", http.StatusOK, io.Discard); err != nil {
		return err
	}
	if err := t.download(ctx, guest, 4); err != nil {
		return err
	}

	page.Reset()
	if _, err := fetch(ctx, guest, "http://banner.ads.demo/", http.StatusForbidden, &page); err != nil {
		return err
	}
	t.say("\n4. A name that a route blocks is refused, with the reason:\n   403 %s", strings.TrimSpace(page.String()))

	users := t.daemon.Status().Users
	t.say("\n5. Every byte was billed to its user:")
	for _, name := range []string{"default", "guest"} {
		t.say("   %-7s  %s bytes up, %s down", name, humanize.Comma(int64(users[name].Up)), humanize.Comma(int64(users[name].Down)))
	}
	return nil
}

func (t tour) invite(configFile string) {
	t.say("\nThe gateway stays up until Ctrl-C. In another terminal, try:")
	t.say("   curl -x socks5h://%s http://%s/", t.address("proxy"), siteName)
	t.say("   curl -x http://guest:guest@%s -o /dev/null http://%s/mb/20", t.address("guests"), siteName)
	t.say("   wgft status\n   wgft refusals")
	t.say("or edit %s and run wgft reload.", configFile)
}

func (t tour) download(ctx context.Context, proxy *url.URL, megabytes int) error {
	start := time.Now()
	bytes, err := fetch(ctx, proxy, fmt.Sprintf("http://%s/mb/%d", siteName, megabytes), http.StatusOK, io.Discard)
	if err != nil {
		return err
	}
	seconds := time.Since(start).Seconds()
	t.say("   %s in %.1f s, %.0f Mbit/s", humanize.Bytes(uint64(bytes)), seconds, float64(bytes)*8/1e6/seconds)
	return nil
}

func fetch(ctx context.Context, proxy *url.URL, address string, wantStatus int, body io.Writer) (int64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return 0, err
	}
	response, err := (&http.Transport{Proxy: http.ProxyURL(proxy), DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if response.StatusCode != wantStatus {
		return 0, fmt.Errorf("%s answered %s, not %d", address, response.Status, wantStatus)
	}
	return io.Copy(body, response.Body)
}
