// Package termtext keeps other people's text from acting on a terminal.
package termtext

import (
	"strconv"
	"strings"
	"unicode"
)

// Escape returns s with line breaks, escapes and everything else that does not
// print written as in a Go string.
func Escape(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
