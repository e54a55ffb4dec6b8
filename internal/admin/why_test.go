package admin

import (
	"net/url"
	"testing"
	"time"
)

func TestParseMoment(t *testing.T) {
	now := time.Date(2030, 1, 31, 12, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"90m": "2030-01-31 09:30:00", "7d": "2030-01-24 11:00:00", "2030-01-02": "2030-01-02 23:00:00",
		"2030-01-02 18:00": "2030-01-02 17:00:00", "2030-01-02T18:00:00.5Z": "2030-01-02 18:00:00",
	} {
		if got, err := ParseMoment(text, now, true); err != nil || got.UTC().Format(time.DateTime) != want {
			t.Errorf("until %s is %v, %v; want %s", text, got.UTC(), err, want)
		}
	}
}

func FuzzDiagnosticQueries(f *testing.F) {
	f.Add("dst=[2001:db8::1]:0&src=192.0.2.1:9&proto=udp&since=2d&until=2030-01-31&reason=dial&limit=3")
	f.Add("dst=:0&since=-1h&limit=-1")
	f.Fuzz(func(t *testing.T, raw string) {
		values, _ := url.ParseQuery(raw)
		if query, err := parseWhyQuery(values); err == nil && query.Rule == "" && !query.Dst.IsValid() {
			t.Errorf("%q asks about nothing", raw)
		}
		filter, limit, err := parseRefusalQuery(values, time.Now(), 1)
		if err == nil && (limit < 0 || limit > maxRecords || !filter.Until.IsZero() && filter.Until.Before(filter.Since)) {
			t.Errorf("%q gave %+v and %d", raw, filter, limit)
		}
	})
}
