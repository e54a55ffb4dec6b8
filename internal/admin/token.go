package admin

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"strconv"
	"strings"
	"time"
)

// A Token opens the admin port. Scripts send it as it is. A browser never sees
// it: its link and its cookie are passes that the token signs, so they expire,
// need no table, and all end when the token is replaced.
type Token string

// A pass is good for one purpose and for a time.
type pass struct {
	purpose  string
	lifetime time.Duration
}

var (
	linkPass   = pass{"link", time.Hour}
	cookiePass = pass{"cookie", 7 * 24 * time.Hour}
)

// Link returns a link to the port at address that logs in.
func (t Token) Link(address string, now time.Time) Dashboard {
	ticket, expires := t.issue(linkPass, now)
	return Dashboard{URL: "http://" + address + "/login?ticket=" + ticket, Expires: expires}
}

func (t Token) sign(text string) string {
	mac := hmac.New(sha256.New, []byte(t))
	mac.Write([]byte(text))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:18])
}

func (t Token) issue(p pass, now time.Time) (text string, expires time.Time) {
	expires = now.Add(p.lifetime).Truncate(time.Second).UTC()
	until := strconv.FormatInt(expires.Unix(), 36)
	return until + "." + t.sign(p.purpose+" "+until), expires
}

func (t Token) honours(p pass, text string, now time.Time) bool {
	until, signature, _ := strings.Cut(text, ".")
	expires, err := strconv.ParseInt(until, 36, 64)
	return err == nil && now.Unix() < expires && hmac.Equal([]byte(signature), []byte(t.sign(p.purpose+" "+until)))
}

func (t Token) is(text string) bool { return hmac.Equal([]byte(t), []byte(text)) }

// cookieName differs between daemons, since the ports of one host share their cookies.
func (t Token) cookieName() string { return "wgft_" + t.sign("cookie name")[:8] }
