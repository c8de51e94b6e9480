// Package namelist reads lists of namespaces as people type them.
package namelist

import (
	"errors"
	"slices"
	"strings"
	"unicode"

	"github.com/tenure/tenure/internal/keys"
)

// Parse returns the names in text, sorted and without duplicates. Commas,
// semicolons and white space separate them. Quotes, brackets, YAML's dashes,
// comments after # and invisible characters are ignored. The error names every
// entry that is not a namespace name.
func Parse(text string) ([]string, error) {
	var entries []string
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		for _, entry := range strings.FieldsFunc(line, isSeparator) {
			if strings.HasPrefix(entry, "#") {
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
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return entries, nil
}

func isSeparator(r rune) bool { return r == ',' || r == ';' || r == '\uFEFF' || unicode.IsSpace(r) }

func isWrapping(r rune) bool {
	return strings.ContainsRune("[]{}`", r) || unicode.In(r, unicode.Quotation_Mark, unicode.Cf)
}
