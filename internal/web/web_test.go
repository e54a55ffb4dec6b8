package web_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/wgft/wgft/internal/web"
)

func TestFilesComeWithTheirTypeAndAStrictPolicy(t *testing.T) {
	for path, wantType := range map[string]string{
		"/": "text/html", "/js/main.js": "text/javascript", "/css/theme.css": "text/css", "/logo.svg": "image/svg+xml",
	} {
		answer := httptest.NewRecorder()
		web.Handler().ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
		if got := answer.Header().Get("Content-Type"); answer.Code != http.StatusOK || !strings.HasPrefix(got, wantType) {
			t.Errorf("%s: %d, %s", path, answer.Code, got)
		}
		policy := answer.Header().Get("Content-Security-Policy")
		if !strings.HasPrefix(policy, "default-src 'none'") || !strings.Contains(policy, "require-trusted-types-for") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s: policy %q", path, policy)
		}
	}
}
