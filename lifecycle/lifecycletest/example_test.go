package lifecycletest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

// A printingT stands in for the *testing.T of a real test.
type printingT struct{ testing.TB }

func (printingT) Helper() {}

func (printingT) Errorf(format string, args ...any) {
	firstLine, _, _ := strings.Cut(fmt.Sprintf(format, args...), "\n")
	fmt.Println(firstLine)
}

// Check finds a subscriber that forgets to undo its start, because that cannot start a second time.
func ExampleCheck() {
	t := printingT{}
	routes := map[string]bool{}
	addRoute := func(_ context.Context, key string) error {
		if routes[key] {
			return lifecycle.Permanent(errors.New("the route exists"))
		}
		routes[key] = true
		return nil
	}
	removeRoute := func(_ context.Context, key string) error {
		delete(routes, key)
		return nil
	}

	fmt.Println("with a cleanup:")
	lifecycletest.Check(t, "blue", lifecycle.Funcs[string]{Add: addRoute, Remove: removeRoute})
	fmt.Println("without one:")
	lifecycletest.Check(t, "blue", lifecycle.Funcs[string]{Add: addRoute})
	// Output:
	// with a cleanup:
	// without one:
	// lifecycletest: re-add: key blue: subscriber under test: the route exists
}
