package panel

import (
	"net/netip"
	"strings"

	"github.com/wgft/wgft/policy"
)

// Patterns returns the destinations that the route matches, and the entries
// that no pattern can stand for, such as regular expressions.
func (r Route) Patterns() (patterns []policy.Pattern, unmet []string) {
	for _, entry := range r.Match {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		found := patternsOf(entry)
		if patterns = append(patterns, found...); found == nil {
			unmet = append(unmet, entry)
		}
	}
	return patterns, unmet
}

// The panel gives its entries no meaning. Where node programs could differ, this
// takes the wider one, since the route blocks: a name covers the names below it.
func patternsOf(entry string) []policy.Pattern {
	if network, err := netip.ParsePrefix(entry); err == nil {
		return parseAll(network.Masked().String())
	}
	if name, ok := strings.CutPrefix(entry, "full:"); ok {
		return parseAll(name)
	}
	if name, ok := strings.CutPrefix(entry, "domain:"); ok {
		return parseAll(name, "*."+name)
	}
	if strings.HasPrefix(entry, ".") {
		return parseAll("*" + entry)
	}
	plain := parseAll(entry)
	switch {
	case plain == nil, strings.HasPrefix(entry, "*"), plain[0].Prefix().IsValid():
		return plain
	case !strings.Contains(entry, "."):
		return nil // a keyword, or a form such as port:25, that only looks like a name
	}
	return parseAll(entry, "*."+entry)
}

func parseAll(texts ...string) (patterns []policy.Pattern) {
	for _, text := range texts {
		pattern, err := policy.ParsePattern(text)
		if err != nil {
			return nil
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}
