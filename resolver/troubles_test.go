package resolver_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestManyFailingSourcesMakeAShortError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		puppets, sources, errs := make([]puppet, 500), []lifecycle.Source[string]{}, []error{}
		for i := range puppets {
			sources = append(sources, &puppets[i])
			errs = append(errs, fmt.Errorf("cluster %d cannot be reached", i))
		}
		r := run(t, lifecycle.DispatchRemove, sources...)
		for i, p := range puppets {
			p.Report(errs[i])
		}
		err := r.lc.Health().SourceErr
		for _, p := range puppets {
			p.Report(nil)
		}
		assert.NoError(t, r.lc.Health().SourceErr)

		if size := len(err.Error()); size >= 9<<10 {
			t.Fatalf("the error has %d bytes", size)
		}
		assert.ErrorContains(t, err, "500 problems, such as:")
		assert.Equal(t, 5, strings.Count(err.Error(), "cannot be reached"))
		for _, want := range errs {
			if !errors.Is(err, want) {
				t.Fatalf("%q is lost", want)
			}
		}
	})
}
