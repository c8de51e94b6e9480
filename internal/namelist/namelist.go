// Package namelist reads lists of namespaces as people type them.
package namelist

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/unset"
)

// ErrEmptyEntry is the error for a list such as ["", "default"]. Dropping the entry would
// serve one namespace where its writer may have meant all.
var ErrEmptyEntry = errors.New("an entry is empty, which other programs read as all namespaces")

// Parse returns the names in text, sorted and without duplicates. The error names a few
// entries that are not namespace names, and counts them all.
func Parse(text string) ([]string, error) {
	entries, err := Split(text)
	if errors.Is(err, ErrEmptyEntry) {
		return nil, fmt.Errorf("%w; remove it, or %s", err, keys.ForAll)
	}
	if err != nil {
		return nil, err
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

// Split returns the entries of text, in order. A text that begins as a YAML or JSON list
// must be one. In any other, commas, semicolons and white space separate the entries, which
// may be in quotes, and # begins a comment.
//
// A lone null, map[] or {}, which templates print for a list that is not set, has no entries.
// An error comes with the entries that were read before the fault.
func Split(text string) ([]string, error) {
	all := words(text)
	switch {
	case len(all) == 0 || isUnsetList(all):
		return nil, nil
	case all[0] == "-" || all[0] == "---" || strings.HasPrefix(all[0], "["):
		return splitYAML(text)
	}
	return entriesOf(all, false)
}

// SaysNone reports whether a text without entries is empty on purpose: it has a pair of
// brackets outside its comments.
func SaysNone(text string) bool {
	return slices.ContainsFunc(words(text), func(word string) bool { return strings.HasPrefix(word, "[") })
}

// isUnsetList reports whether words are what a template prints for a list that is not set.
func isUnsetList(words []string) bool {
	return len(words) == 1 && slices.Contains([]string{"null", "map[]", "{}"}, words[0])
}

// entriesOf takes the quotes off words, and refuses those that a template has left unset. quoted
// says that the words were in quotes as a whole, which makes null a name.
func entriesOf(words []string, quoted bool) (entries []string, err error) {
	for _, word := range words {
		if word == "-" {
			// YAML joins an item that is indented too far to the one before it, dash and all.
			continue
		}
		entry := strings.Trim(word, `"'`)
		switch {
		case unset.Within(word):
			return entries, errors.New("the list holds an unset value or a placeholder, from a template or a variable")
		case word == `"` || word == "'":
			return entries, errors.New("a quote stands by itself, around a blank entry or after a separator; remove it")
		case entry == "":
			return entries, ErrEmptyEntry
		case unset.Is(word) && !quoted:
			return entries, fmt.Errorf(
				"%s is what a template prints for an unset value; put it in quotes if it is a name", word)
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// words splits text at its separators, and leaves out its comments.
func words(text string) (all []string) {
	for line := range strings.FieldsFuncSeq(text, isLineEnd) {
		for _, word := range strings.FieldsFunc(line, isSeparator) {
			if strings.HasPrefix(word, "#") {
				break
			}
			all = append(all, word)
		}
	}
	return all
}

func isLineEnd(r rune) bool { return r == '\n' || r == '\r' }

// isSeparator counts the byte order mark, with which some editors begin a file.
func isSeparator(r rune) bool { return r == ',' || r == ';' || r == '\uFEFF' || unicode.IsSpace(r) }
