package namelist_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/tenure/tenure/internal/namelist"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func spellings() []string {
	return []string{
		"a,b-1,c", "a;b-1;c", "a b-1\tc", "a\nb-1\nc\n", "a\r\nb-1\r\nc\r\n", "a\rb-1\rc", "\uFEFFa, b-1 ,c",
		`"a","b-1",'c'`, `"a,b-1,c"`, "“a”, ‘b-1’, `c`", "- a\n- \"b-1\"\n  - c", "---\n- a\n- b-1\n- c", `["a", "b-1", "c"]`, "{a,b-1,c}",
		",,a,,\n\n;b-1, ,c,", "c,a,b-1,a,c", "```yaml\na,b-1,c\n```", "a\u00a0b-1\u200b,c", "# tenants, by team\na # not d\nb-1,c\r#e",
	}
}

func TestEverySpellingGivesTheSameList(t *testing.T) {
	for _, text := range spellings() {
		got, err := namelist.Parse(text)
		if diff := cmp.Diff([]string{"a", "b-1", "c"}, got); diff != "" || err != nil {
			t.Errorf("%q: %v\n%s", text, err, diff)
		}
	}
}

func TestEachInvalidNameIsReportedByName(t *testing.T) {
	invalid := []string{"Upper", "under_score", "-dash", "dot.ted", "namespaces:", "a#b", "*", strings.Repeat("x", 64)}
	if _, err := namelist.Parse(strings.Repeat(strings.Join(invalid, " ")+" ", 2)); err == nil || !strings.HasPrefix(err.Error(), "8 problems") {
		t.Errorf("got %v, want a count of the invalid names", err)
	}
	for _, name := range invalid {
		got, err := namelist.Parse("fine Bad\n" + name)
		if got != nil || err == nil || !strings.Contains(err.Error(), `"`+name+`"`) {
			t.Errorf("got %v and %v, want an error that names %s", got, err, name)
		}
	}
}

func TestOnlyEmptyBracketsSayNone(t *testing.T) {
	for text, want := range map[string]bool{"[]": true, "\uFEFF[ ]\r\n": true, "": false, " ,\n": false, `""`: false, "# write [] for none": false} {
		if names, err := namelist.Parse(text); names != nil || err != nil || namelist.SaysNone(text) != want {
			t.Errorf("%q: names %v, error %v, want SaysNone %v", text, names, err, want)
		}
	}
}
