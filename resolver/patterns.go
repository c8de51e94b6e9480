package resolver

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/internal/namelist"
)

// NamePatterns returns a function for [Filter] from a list such as "team-*, !team-old-*".
// In a pattern, * stands for any characters and ? for one. A name is kept if it matches
// no pattern that begins with !, and one of the others, if there are any. The list may be
// written in any way that [ConfigMap] takes. In a YAML list, put the patterns in quotes.
func NamePatterns(list string) (func(name string) bool, error) {
	entries, err := namelist.Split(list)
	if errors.Is(err, namelist.ErrEmptyEntry) {
		return nil, fmt.Errorf(`resolver: patterns: %w; remove it, or write "*" to keep every name`, err)
	}
	if err != nil {
		return nil, fmt.Errorf("resolver: patterns: %w", err)
	}
	var kept, excluded []string
	for _, entry := range entries {
		pattern, excludes := strings.CutPrefix(entry, "!")
		if !isNamePattern(pattern) {
			return nil, fmt.Errorf(
				"resolver: invalid pattern %+.80q: it must be a namespace's name, with * or ? for some of it", entry)
		}
		if excludes {
			excluded = append(excluded, pattern)
		} else {
			kept = append(kept, pattern)
		}
	}
	if len(kept)+len(excluded) == 0 {
		return nil, errors.New("resolver: the list of patterns is blank; write * to keep every name")
	}
	return func(name string) bool {
		isIncluded := len(kept) == 0 || matchesAny(kept, name)
		return isIncluded && !matchesAny(excluded, name)
	}, nil
}

// isNamePattern reports whether pattern is a namespace's name once each wildcard is a letter.
func isNamePattern(pattern string) bool {
	return keys.Check(strings.NewReplacer("*", "a", "?", "a").Replace(pattern)) == nil
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // isNamePattern lets no malformed pattern through
		return matched
	})
}
