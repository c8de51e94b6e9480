// Package keys validates keys, and looks into them.
package keys

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Check refuses a key that would watch the wrong thing. A key of type string
// must be a namespace name. Named string types only need to be non-empty.
func Check[K comparable](key K) error {
	var zero K
	if key == zero && reflect.TypeFor[K]().Kind() == reflect.String {
		return errors.New("the name is empty, which Kubernetes clients read as all namespaces")
	}
	if name, ok := any(key).(string); ok {
		if problems := validation.IsDNS1123Label(name); len(problems) > 0 {
			return fmt.Errorf("invalid namespace name %q: %s", name, strings.Join(problems, "; "))
		}
	}
	return nil
}

// Cluster returns a name for the cluster of a resolver.Nested key, and "" for any other key.
func Cluster[K comparable](key K) string {
	v := reflect.ValueOf(key)
	if v.Kind() != reflect.Struct || !strings.HasPrefix(v.Type().Name(), "Nested[") {
		return ""
	}
	return fmt.Sprint("outer key ", v.FieldByName("Outer"))
}
