package resolver_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestEachSourceRefusesASelectorThatWouldSelectNothing(t *testing.T) {
	noKeys := func(*corev1.ConfigMap) ([]string, error) { return nil, nil }
	for want, selectors := range map[string][]string{
		"unset value": {
			"null", " null\n", "NULL", "nil", "None", "undefined", "null,null", "team=a,null", "<nil>",
			"<no value>", "~", "map[]", "{}", "[]",
			"${VAR}", "$(VAR)", "$VAR", "{{ .Values.x }}", "team=<no value>", "team=${TEAM}", "team in ($(TEAMS))",
			"team=~", "%!s(<nil>)",
		},
		`write "null=VALUE"`: {"null"},
		"unset list":         {"team in ()", "a=b, team in( )"},
		`write "a in (a,b)"`: {
			"a=x,a=y", "a==x,b=z,a=y", "a in (x),a in (y)", "a in (x,y),a in (y,z),a in (x,z)", "a=,a=x",
		},
		"both present and absent": {"a,!a", "a=x,!a", "!a,a in (x)", "a>1,!a"},
		"ruled out": {
			"a=x,a!=x", "a in (x),a notin (x)", "a in (x,y),a!=x,a!=y", "a=x,a>1", "a in (1,9),a>1,a<9",
		},
		"within its bounds": {"a>5,a<3", "a>1,a<2", "a<0", "a>9223372036854775807"},
		"unable to parse":   {"null in", "team: a"},
	} {
		for _, text := range selectors {
			for _, source := range []lifecycle.Source[string]{
				resolver.Namespaces(newCluster().Namespaces(), text),
				resolver.FromObjects(newCluster().ConfigMaps("system"), text, noKeys),
			} {
				synctest.Test(t, func(t *testing.T) {
					err := runToError(t, source)
					assert.ErrorContains(t, err, fmt.Sprintf("invalid label selector %q", text))
					assert.ErrorContains(t, err, want)
				})
			}
		}
	}
}

func TestASelectorThatSomeoneCouldMeanIsAccepted(t *testing.T) {
	for _, text := range []string{
		"", "team", "team=", "team=null", "null=true", "null,null!=", "!null", "example.com/null", "nullable", "none",
		"a=x,a=x", "a!=x,!a", "a notin ()", "a in (x,)", "a>1,a<3,a!=2", "a<1", "a=007,a>6",
	} {
		_, err := resolver.ParseSelector(text)
		assert.NoError(t, err)
	}
}

func TestASelectorIsRefusedExactlyIfNoLabelsMatchIt(t *testing.T) {
	terms := []string{"a", "!a", "b=x", "a in (x,y)", "a in (1,3)", "a notin (x,1)", "a notin (y,3)"}
	for _, value := range []string{"", "x", "y", "0", "1", "2", "3"} {
		terms = append(terms, "a="+value, "a!="+value)
	}
	for bound := range 4 {
		terms = append(terms, fmt.Sprint("a>", bound), fmt.Sprint("a<", bound))
	}
	candidates := []labels.Set{{"b": "x"}}
	for _, value := range []string{"", "x", "y", "z", "0", "1", "2", "3", "4", "00", "01", "02", "03"} {
		candidates = append(candidates, labels.Set{"a": value, "b": "x"})
	}
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(terms), 1, 5).Draw(t, "terms"), ",")
		plain, err := labels.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		matches := slices.ContainsFunc(candidates, func(set labels.Set) bool { return plain.Matches(set) })
		if _, err := resolver.ParseSelector(text); matches != (err == nil) {
			t.Fatalf("%q: some labels match it is %t, and the error is %v", text, matches, err)
		}
	})
}
