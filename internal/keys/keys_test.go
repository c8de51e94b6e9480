package keys_test

import (
	"fmt"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/tenure/tenure/internal/keys"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestCheck(t *testing.T) {
	type cluster string
	for name, test := range map[string]struct {
		err  error
		want string // empty for a valid key
	}{
		"namespace":          {keys.Check("team-1"), ""},
		"longest namespace":  {keys.Check(strings.Repeat("a", 63)), ""},
		"too long":           {keys.Check(strings.Repeat("a", 64)), "63"},
		"empty":              {keys.Check(""), "all namespaces"},
		"upper case":         {keys.Check("Team"), `invalid namespace name "Team"`},
		"path":               {keys.Check("a/b"), `invalid namespace name "a/b"`},
		"named string":       {keys.Check(cluster("EU/west")), ""},
		"empty named string": {keys.Check(cluster("")), "empty"},
		"zero struct":        {keys.Check(struct{ name string }{}), ""},
		"zero number":        {keys.Check(0), ""},
	} {
		if (test.err == nil) != (test.want == "") || !strings.Contains(fmt.Sprint(test.err), test.want) {
			t.Errorf("%s: got %v, want %q", name, test.err, test.want)
		}
	}
}
