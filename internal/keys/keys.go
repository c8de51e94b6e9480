// Package keys validates the keys of sources and Sets, and finds the cluster of a nested one.
package keys

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/validation"
)

// ForAll is the advice for whoever tries to name every namespace in a list.
const ForAll = "use resolver.Namespaces with an empty selector to serve them all"

// Check refuses a key that would watch the wrong thing. A key of type string
// must be a namespace name. Named string types only need to be non-empty.
func Check[K comparable](key K) error {
	if name, ok := any(key).(string); ok {
		return checkNamespace(name)
	}
	var zero K
	if key == zero && reflect.TypeFor[K]().Kind() == reflect.String {
		return errors.New("the name is empty, which Kubernetes clients read as all namespaces")
	}
	return nil
}

// checkNamespace refuses an invalid namespace name. For the usual mistakes it gives advice in place of
// the rule that the name breaks.
func checkNamespace(name string) error {
	problems := validation.IsDNS1123Label(name)
	fromNonASCII := strings.TrimLeftFunc(name, func(r rune) bool { return r < utf8.RuneSelf })
	switch {
	case len(problems) == 0:
		return nil
	case name == "":
		return errors.New("the name is empty, which Kubernetes clients read as all namespaces; " + ForAll)
	case strings.ContainsAny(name, "*?"):
		problems = []string{
			"a pattern is not a name; " + ForAll + ", and resolver.Filter with resolver.NamePatterns to keep some",
		}
	case fromNonASCII != "":
		// The error gives the character's number, because it may be invisible, or look like ASCII.
		first, _ := utf8.DecodeRuneInString(fromNonASCII)
		problems = []string{fmt.Sprintf("it has the character %#U", first)}
	case strings.ContainsAny(name, "[]{}`"):
		problems = []string{
			`it has a bracket or a backtick; write a list as a, b or as ["a", "b"], with nothing around it`,
		}
	}
	return fmt.Errorf("invalid namespace name %q: %s", name, strings.Join(problems, "; "))
}

// Cluster returns a name for the cluster of a resolver.Nested key, and "" for any other key. It
// uses reflection, because neither this package nor informerset may import resolver.
func Cluster[K comparable](key K) string {
	v := reflect.ValueOf(key)
	if v.Kind() != reflect.Struct || !strings.HasPrefix(v.Type().Name(), "Nested[") {
		return ""
	}
	return fmt.Sprint("outer key ", v.FieldByName("Outer"))
}
