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
	var entries []string
	for line := range strings.FieldsFuncSeq(text, isLineEnd) {
		for _, entry := range strings.FieldsFunc(line, isSeparator) {
			if strings.HasPrefix(entry, "#") || strings.HasPrefix(entry, "```") { // a pasted code fence names its language
				break
			}
			if entry = strings.TrimFunc(entry, isWrapping); entry != "" && entry != "-" && entry != "---" {
				entries = append(entries, entry)
			}
		}
	}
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

// SaysNone reports whether a text without names is empty on purpose: it has an
// empty pair of brackets outside its comments.
func SaysNone(text string) bool {
	for line := range strings.FieldsFuncSeq(text, isLineEnd) {
		if line, _, _ = strings.Cut(line, "#"); strings.Contains(strings.Join(strings.Fields(line), ""), "[]") {
			return true
		}
	}
	return false
}

func isLineEnd(r rune) bool { return r == '\n' || r == '\r' }

func isSeparator(r rune) bool { return r == ',' || r == ';' || r == '\uFEFF' || unicode.IsSpace(r) }

func isWrapping(r rune) bool {
	return strings.ContainsRune("[]{}`", r) || unicode.In(r, unicode.Quotation_Mark, unicode.Cf)
}
