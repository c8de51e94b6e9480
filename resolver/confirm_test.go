package resolver_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestARunTellsItsNamespaceFromTheNextWhileTheWatchLags(t *testing.T) {
	for _, isTerminating := range []bool{false, true} {
		t.Run(fmt.Sprint("terminating=", isTerminating), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, byName := newCluster(), &resolver.Manual[string]{}
				c.put("a", "1", blue)
				scope := firstScope(t, resolver.New(byName, c.source()))
				assert.NoError(t, byName.Add("a"))
				if isTerminating {
					c.terminate("a", "1", blue)
				}
				synctest.Wait()
				c.Lag(true)
				assert.NoError(t, scope.Confirm(t.Context()))
				c.delete("a")
				assert.NoError(t, scope.Confirm(t.Context()))
				c.put("a", "2", nil)
				assert.Equal(t, true, errors.Is(scope.Confirm(t.Context()), lifecycle.ErrNameReused))
				c.Lag(false)
				synctest.Wait()
				assert.Equal(t, true, errors.Is(scope.Confirm(t.Context()), lifecycle.ErrNameReused))

				c.forbid()
				err := scope.Confirm(t.Context())
				assert.Equal(t, true, err != nil && !apierrors.IsForbidden(err))
			})
		})
	}
}

func TestARunAsksOnlyTheClusterThatItsNamespaceIsOf(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		own, other := newCluster(), newCluster()
		own.put("kube-system", "own", nil)
		own.put("a", "1", blue)
		other.put("kube-system", "other", nil)
		other.put("a", "2", nil)
		scope := firstScope(t, resolver.New(other.source(), own.source()))
		assert.NoError(t, scope.Confirm(t.Context()))
		own.delete("a")
		synctest.Wait()
		assert.NoError(t, scope.Confirm(t.Context()))
		assert.NoError(t, firstScope(t, resolver.Static("a")).Confirm(t.Context()))
	})
}

// firstScope runs source until the test ends, and returns the scope of the first key that starts.
func firstScope(t *testing.T, source lifecycle.Source[string]) *lifecycle.Scope[string] {
	t.Helper()
	scopes, ran := make(chan *lifecycle.Scope[string], 10), make(chan error, 1)
	lc := lifecycle.New[string](lifecycle.Options{})
	assert.NoError(t, lc.Register("s", lifecycle.StartFunc[string](func(_ context.Context, s *lifecycle.Scope[string]) error {
		scopes <- s
		return nil
	})))
	go func() { ran <- lc.Run(t.Context(), source) }()
	t.Cleanup(func() { assert.NoError(t, <-ran) })
	synctest.Wait()
	return <-scopes
}
