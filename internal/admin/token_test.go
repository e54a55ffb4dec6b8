package admin

import (
	"strings"
	"testing"
	"time"
)

const testToken = Token("a token that is long enough")

func TestAPassIsGoodForOneTokenOnePurposeAndATime(t *testing.T) {
	now := time.Date(2030, 1, 31, 12, 0, 0, 0, time.UTC)
	link, expires := testToken.issue(linkPass, now)
	later, _ := testToken.issue(linkPass, now.Add(time.Hour))
	laterTime, _, _ := strings.Cut(later, ".")
	_, signature, _ := strings.Cut(link, ".")
	for name, c := range map[string]struct{ got, want bool }{
		"its last second": {testToken.honours(linkPass, link, expires.Add(-time.Second)), true},
		"after an hour":   {testToken.honours(linkPass, link, now.Add(time.Hour)), false},
		"as a cookie":     {testToken.honours(cookiePass, link, now), false},
		"another token":   {(testToken + "!").honours(linkPass, link, now), false},
		"a later time":    {testToken.honours(linkPass, laterTime+"."+signature, now), false},
	} {
		if c.got != c.want {
			t.Errorf("%s: honoured = %t", name, c.got)
		}
	}
}

func FuzzPass(f *testing.F) {
	now := time.Unix(1e9, 0)
	good, _ := testToken.issue(linkPass, now)
	for _, seed := range []string{good, good + "A", "+" + good, strings.ToUpper(good), ".", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if testToken.honours(linkPass, text, now) != (text == good) {
			t.Errorf("%q is judged wrongly", text)
		}
	})
}
