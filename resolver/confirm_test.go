package resolver_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/sourcetest"
)

// silent is a user's source that desires nothing, and never sees a deletion.
var silent = lifecycle.SourceFunc[string](func(_ context.Context, sink lifecycle.Sink[string]) error {
	sink.Synced()
	return nil
})

func TestARunTellsItsNamespaceFromTheNextWhileTheWatchLags(t *testing.T) {
	for _, isTerminating := range []bool{false, true} {
		t.Run(fmt.Sprint("terminating=", isTerminating), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCluster()
				byName := &resolver.Manual[string]{}
				c.put("a", "1", blue)
				scope := startScopes(t, resolver.New(byName, c.source(), silent))["a"]
				assert.NoError(t, byName.Add("a"))
				if isTerminating {
					c.terminate("a", "1", blue)
				}
				synctest.Wait()
				c.Lag(true)
				assert.NoError(t, scope.Confirm(t.Context()))
				time.Sleep(5 * time.Second) // as the namespace controller does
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
		scope := startScopes(t, resolver.New(other.source(), own.source()))["a"]
		assert.NoError(t, scope.Confirm(t.Context()))
		own.delete("a")
		synctest.Wait()
		assert.NoError(t, scope.Confirm(t.Context()))
		assert.NoError(t, startScopes(t, resolver.Static("a"))["a"].Confirm(t.Context()))
	})
}

// A recordingClient journals each look-up, as the namespace's name and the version that was asked
// for.
type recordingClient struct {
	listwatch.Client[*corev1.NamespaceList]
	*journal
}

func (c recordingClient) List(ctx context.Context, opts metav1.ListOptions) (*corev1.NamespaceList, error) {
	if opts.FieldSelector != "" {
		c.Addf("%s %q", opts.FieldSelector, opts.ResourceVersion)
		time.Sleep(100 * time.Millisecond)
	}
	return c.Client.List(ctx, opts)
}

func TestConfirmationsShareAnswersUnlessTheNamespaceIsTerminating(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		r := &journal{t: t}
		c.put("a", "1", blue)
		c.put("b", "2", blue)
		scopes := startScopes(t, resolver.Namespaces(recordingClient{c.Namespaces(), r}, selector))
		confirm := func(namespace string, times int) {
			var callers sync.WaitGroup
			for range times {
				callers.Go(func() { assert.NoError(t, scopes[namespace].Confirm(t.Context())) })
			}
			callers.Wait()
		}
		confirm("a", 100)
		confirm("b", 100)
		confirm("a", 100)
		r.expect(`metadata.name=a ""`, `metadata.name=b "0"`)

		c.Lag(true)
		c.terminate("b", "2", blue)
		time.Sleep(2 * time.Second)
		confirm("a", 1)
		confirm("b", 2)
		r.expect(
			`metadata.name=a ""`,
			`metadata.name=b "0"`, `metadata.name=b ""`,
			`metadata.name=b "0"`, `metadata.name=b ""`,
		)
	})
}

// A balancedClient sends the lists that allow a cache to another server, which no longer receives
// changes.
type balancedClient struct {
	listwatch.Client[*corev1.NamespaceList]
	behind cluster
}

func (c balancedClient) List(ctx context.Context, opts metav1.ListOptions) (*corev1.NamespaceList, error) {
	if opts.ResourceVersion == "0" {
		return c.behind.Namespaces().List(ctx, opts)
	}
	return c.Client.List(ctx, opts)
}

func TestAServerWhoseCacheLagsConfirmsNoNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, behind := newCluster(), newCluster()
		for _, server := range []cluster{c, behind} {
			server.put("a", "1", blue)
			server.put("b", "2", blue)
		}
		scopes := startScopes(t, resolver.Namespaces(balancedClient{c.Namespaces(), behind}, selector))
		c.Lag(true)
		c.delete("b")
		c.put("b", "3", nil)
		assert.NoError(t, scopes["a"].Confirm(t.Context()))
		assert.Equal(t, true, errors.Is(scopes["b"].Confirm(t.Context()), lifecycle.ErrNameReused), "refused")
	})
}

// startScopes runs source until the test ends, and returns the scopes of the keys that it has at first.
func startScopes(t *testing.T, source lifecycle.Source[string]) map[string]*lifecycle.Scope[string] {
	t.Helper()
	scopes := make(chan *lifecycle.Scope[string], 10)
	lc := lifecycle.New[string](lifecycle.Options{})
	register(t, lc, func(s *lifecycle.Scope[string]) { scopes <- s })
	sourcetest.Run(t, lc, source)
	byKey := map[string]*lifecycle.Scope[string]{}
	for range len(scopes) {
		s := <-scopes
		byKey[s.Key()] = s
	}
	return byKey
}
