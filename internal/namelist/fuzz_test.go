package namelist_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tenure/tenure/internal/namelist"
)

func FuzzParse(f *testing.F) {
	oddities := []string{"", "[]", "a#b", "Upper,a", "a\xff", "- -a", `"#a" b`, strings.Repeat("x", 64)}
	for _, text := range slices.Concat(spellings(), oddities) {
		f.Add(text)
	}
	namespace := regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)
	word := regexp.MustCompile(`[-\pL\pN]*[\pL\pN][-\pL\pN]*`)
	f.Fuzz(func(t *testing.T, text string) {
		names, err := namelist.Parse(text)
		if err != nil {
			if names != nil {
				t.Fatalf("the error %v came with %q", err, names)
			}
			return
		}
		if len(names) == 0 || strings.Contains(text, `\`) { // YAML's escapes spell a name in other letters
			return
		}
		words := word.FindAllString(text, -1)
		for i, name := range names {
			isOutOfOrder := i > 0 && names[i-1] >= name
			if !namespace.MatchString(name) || !slices.Contains(words, name) || isOutOfOrder {
				t.Fatalf("%q in %q is invalid, made up, repeated or out of order", name, names)
			}
		}
		// A name that is dropped in silence would stop a tenant.
		if !strings.Contains(text, "#") && !strings.Contains(text, "null") && !slices.Equal(names, sortedSet(words)) {
			t.Fatalf("got %q from the words %q", names, words)
		}
		for _, separator := range []string{`","`, `" "`, "\"\r\n\""} {
			again, err := namelist.Parse(`"` + strings.Join(names, separator) + `"`)
			if err != nil || !slices.Equal(again, names) {
				t.Fatalf("%q joined by %q reads back as %q, %v", names, separator, again, err)
			}
		}
	})
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
