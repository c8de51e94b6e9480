package resolver_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

func TestASourceVouchesOnlyForWhatIsOlderThanItsNews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		write := func() string {
			obj := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "x"}}
			c.Put(obj)
			stored, err := c.Connect().ConfigMaps("a").Get(t.Context(), "x", metav1.GetOptions{})
			assert.NoError(t, err)
			return stored.ResourceVersion
		}
		older, then := write(), time.Now()
		c.put("a", "1", blue)
		scope := firstScope(t, c.source())
		time.Sleep(time.Second)
		newer := write()
		assert.Equal(t, true, scope.Vouches(older, then))
		assert.Equal(t, false, scope.Vouches(newer, then))
		assert.Equal(t, false, scope.Vouches(older, time.Now()))
		assert.Equal(t, false, scope.Vouches("", then))
		c.put("b", "2", nil)
		synctest.Wait()
		assert.Equal(t, true, scope.Vouches(newer, then))

		byName := firstScope(t, resolver.Static("a"))
		assert.Equal(t, true, byName.Vouches("", time.Now()))
		assert.NoError(t, byName.Confirm(t.Context()))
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
