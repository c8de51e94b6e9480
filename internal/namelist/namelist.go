// Package namelist reads lists of namespaces as people type them.
package namelist

import (
	"slices"
	"strings"
	"unicode"

	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/internal/problems"
)

// Parse returns the names in text, sorted and without duplicates. Commas,
// semicolons and white space separate them. Quotes, brackets, YAML's dashes,
// comments after # and invisible characters are ignored. The error names a few
// entries that are not namespace names, and counts them all.
func Parse(text string) ([]string, error) {
	entries := Split(text)
	slices.Sort(entries)
	entries = slices.Compact(entries)
	var errs []error
	for _, entry := range entries {
		errs = append(errs, keys.Check(entry))
	}
	if err := problems.Join(errs...); err != nil {
		return nil, err
	}
	return entries, nil
}

// Split returns the entries of text, in order. It returns none for what a template
// prints for a list that is not set: null, unless that is quoted, or map[].
func Split(text string) (entries []string) {
	unset := true
	for _, word := range words(text) {
		entry := strings.TrimFunc(word, isWrapping)
		emptyMap := entry == "map" && strings.Contains(word, "map[]")
		if entry != "" && entry != "-" && entry != "---" && !emptyMap {
			entries, unset = append(entries, entry), unset && entry == "null" && !strings.ContainsFunc(word, isQuote)
		}
	}
	if unset {
		return nil
	}
	return entries
}

// words leaves out comments.
func words(text string) (all []string) {
	for line := range strings.FieldsFuncSeq(text, isLineEnd) {
		for _, word := range strings.FieldsFunc(line, isSeparator) {
			if strings.HasPrefix(word, "#") || strings.HasPrefix(word, "```") { // a pasted code fence names its language
				break
			}
			all = append(all, word)
		}
	}
	return all
}

// SaysNone reports whether a text without names is empty on purpose: it has an
// empty pair of brackets outside its comments.
func SaysNone(text string) bool {
	joined := strings.Join(words(text), "")
	return strings.Contains(joined, "[]") && !strings.Contains(joined, "map[]") && !strings.Contains(joined, "null")
}

func isQuote(r rune) bool { return unicode.Is(unicode.Quotation_Mark, r) }

func isLineEnd(r rune) bool { return r == '\n' || r == '\r' }

func isSeparator(r rune) bool { return r == ',' || r == ';' || r == '\uFEFF' || unicode.IsSpace(r) }

func isWrapping(r rune) bool {
	return strings.ContainsRune("[]{}`", r) || unicode.In(r, unicode.Quotation_Mark, unicode.Cf)
}
