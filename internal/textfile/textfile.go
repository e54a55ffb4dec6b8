// Package textfile reads configuration text as editors and shells save it.
package textfile

import (
	"fmt"
	"io"
	"regexp"
	"strconv"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the most text that Read accepts.
const MaxSize = 16 << 20

// Read returns r's text as UTF-8, following a byte-order mark if there is one.
func Read(r io.Reader) ([]byte, error) {
	decoded := transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	text, err := io.ReadAll(io.LimitReader(decoded, MaxSize+1))
	if len(text) > MaxSize {
		return nil, fmt.Errorf("larger than the limit of %d MiB", MaxSize>>20)
	}
	return text, err
}

var keyLike = regexp.MustCompile(`[A-Za-z0-9+/]{26,}=*`)

// Quote makes text from a file fit for an error message: short, escaped, and
// without anything that could be a key pasted in the wrong place.
func Quote(s string) string {
	const most = 80
	s = keyLike.ReplaceAllString(s[:min(len(s), 4*most)], "...")
	if runes := []rune(s); len(runes) > most {
		s = string(runes[:most]) + "..."
	}
	return strconv.Quote(s)
}
