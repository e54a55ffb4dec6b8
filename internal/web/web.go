// Package web is the dashboard: static files, embedded in the binary, whose
// scripts call the admin API.
//
// The files are served as they are written, with no build step. They hold no
// data, and load nothing from any other origin.
package web

import (
	"embed"
	"io/fs"
	"net/http"
)

//go:embed static
var embedded embed.FS

// contentPolicy lets a page use its own files and call its own origin. With
// Trusted Types required and no policy allowed, a script that tries to parse a
// string as markup throws.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Handler serves the dashboard at the root. It checks no credentials: its listener must.
func Handler() http.Handler {
	static, _ := fs.Sub(embedded, "static") // the name is valid
	files := http.FileServerFS(static)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		files.ServeHTTP(w, r)
	})
}
