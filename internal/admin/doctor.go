package admin

import (
	"context"
	"net/http"
	"net/url"
	"slices"
)

// Diagnosis is every hop that was checked, in the order in which they depend on one another.
type Diagnosis struct {
	// OK says that no check failed.
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
}

// Check is one hop at one moment.
type Check struct {
	// Subject is whose hop it is, such as "host", "tunnel vpn" or "rule db".
	Subject string `json:"subject"`
	Hop     string `json:"hop"`
	Result  Result `json:"result"`
	Msg     string `json:"msg"`
	Remedy  string `json:"remedy,omitempty"`
}

// Broken returns the first check that failed, if one did.
func (d Diagnosis) Broken() (Check, bool) {
	if i := slices.IndexFunc(d.Checks, func(c Check) bool { return c.Result == Fail }); i >= 0 {
		return d.Checks[i], true
	}
	return Check{}, false
}

func answerDoctor(d Diagnoser) func(*http.Request) (any, error) {
	return func(r *http.Request) (any, error) { return d.Doctor(r.Context(), r.URL.Query().Get("rule")) }
}

// Doctor has the daemon check one rule or, for "", everything.
func (c *Client) Doctor(ctx context.Context, rule string) (Diagnosis, error) {
	return call[Diagnosis](ctx, c, "POST", "doctor?"+url.Values{"rule": {rule}}.Encode(), nil)
}
