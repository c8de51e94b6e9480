package namelist_test

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/namelist"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func spellings() []string {
	return []string{
		"a,b-1,c", "a;b-1;c", "a b-1\tc", "a\nb-1\nc\n", "a\r\nb-1\r\nc\r\n", "a\rb-1\rc", "\uFEFFa, b-1 ,c",
		`"a","b-1",'c'`, `"a,b-1,c"`, "[a b-1 c]", "[a, b-1, c,]", "- a\n---\n- b-1\n- c\n---\n",
		"- \"a\"\n- b-1\n  - c", "---\n- a\n- b-1\n- c", `["a", "b-1", "c"]`,
		",,a,,\n\n;b-1, ,c,", "c,a,b-1,a,c", "[\n\t\"a\",\n\t\"b-1\", \"c\"\n]", "a\u00a0b-1,c",
		"# tenants, by team\na # not d\nb-1,c\r#e",
	}
}

func TestEverySpellingGivesTheSameList(t *testing.T) {
	for _, text := range spellings() {
		got, err := namelist.Parse(text)
		assert.Equal(t, nil, err, text)
		assert.Equal(t, []string{"a", "b-1", "c"}, got, text)
	}
}

func TestEachInvalidNameIsReportedByName(t *testing.T) {
	invalid := []string{"Upper", "under_score", "-dash", "dot.ted", "namespaces:", "a#b", "*", strings.Repeat("x", 64)}
	_, err := namelist.Parse(strings.Repeat(strings.Join(invalid, " ")+" ", 2))
	if err == nil || !strings.HasPrefix(err.Error(), "8 problems") {
		t.Errorf("got %v, want a count of the invalid names", err)
	}
	for _, name := range invalid {
		got, err := namelist.Parse("fine Bad\n" + name)
		if got != nil || err == nil || !strings.Contains(err.Error(), `"`+name+`"`) {
			t.Errorf("got %v and %v, want an error that names %s", got, err, name)
		}
	}
}

func TestNamesThatYAMLTakesForOtherTypesKeepTheirSpelling(t *testing.T) {
	got, err := namelist.Parse(`[007, 1e3, 0x1f, no, true, 2024-01-02, "null"]`)
	assert.NoError(t, err)
	assert.Equal(t, []string{"007", "0x1f", "1e3", "2024-01-02", "no", "null", "true"}, got)
}

func TestAListThatMayMeanSomethingElseIsRefusedWithTheCause(t *testing.T) {
	for want, texts := range map[string][]string{
		"resolver.Namespaces": {
			`["", "default"]`, `[a, '']`, `[" "]`, "- a\n-\n- b", `"",default`, `""`, "*", `["*"]`, "a, team-*",
		},
		"unset value": {
			"[a, null]", "a,null", "- ~", "nil", "<nil>", "<no value>", "a,${MORE}", "$(LIST)",
			"{{ .Values.list }}",
		},
		"is not valid":      {`["a", "b"`, "- a\nb", "[a] b", "[a]\n[b]", "- a\n\t- b", "- *"},
		"write only the":    {"- name: a", "[[a], b]", "---\nnamespaces: [a]"},
		"needs quotes":      {"- !a", "- &a b", "- *", "--- !a\n- b"},
		"U+201C":            {"“a”, b"},
		"U+200B":            {"a\u200b,b"},
		"nothing around it": {"{a,b}", "```yaml\na\n```"},
		"stands by itself":  {`" ", a`},
	} {
		for _, text := range texts {
			if got, err := namelist.Parse(text); got != nil || err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q: got %q and %v, want an error with %q", text, got, err, want)
			}
		}
	}
}

func TestOnlyEmptyBracketsSayNone(t *testing.T) {
	for text, want := range map[string]bool{
		"[]":                  true,
		"\uFEFF[ ]\r\n":       true,
		"":                    false,
		" ,\n":                false,
		"null":                false,
		"map[]":               false,
		"{}":                  false,
		"---\n[]":             true,
		"# write [] for none": false,
	} {
		if names, err := namelist.Parse(text); names != nil || err != nil || namelist.SaysNone(text) != want {
			t.Errorf("%q: names %v, error %v, want SaysNone %v", text, names, err, want)
		}
	}
}
