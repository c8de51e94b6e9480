package resolver_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// departures runs src, and returns what the cleanups hear.
func departures(t *testing.T, removal lifecycle.RemovalStrategy, src lifecycle.Source[string]) <-chan lifecycle.Departure {
	t.Helper()
	heard, ran := make(chan lifecycle.Departure, 10), make(chan error, 1)
	lc := lifecycle.New[string](lifecycle.Options{Removal: removal})
	assert.NoError(t, lc.Register("s", lifecycle.StartFunc[string](func(_ context.Context, s *lifecycle.Scope[string]) error {
		s.Defer(func(ctx context.Context) error { heard <- lifecycle.DepartureOf(ctx); return nil })
		return nil
	})))

	go func() { ran <- lc.Run(t.Context(), src) }()
	t.Cleanup(func() { assert.NoError(t, <-ran) })
	synctest.Wait()
	return heard
}

func TestManualRemoveIsNoDeletion(t *testing.T) {
	for name, removal := range strategies {
		for unions := range 3 {
			t.Run(fmt.Sprintf("%s in %d unions", name, unions), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					manual := &resolver.Manual[string]{}
					var src lifecycle.Source[string] = manual
					for range unions {
						src = resolver.New(src, resolver.Static[string]())
					}
					assert.NoError(t, manual.Add("a"))
					heard := departures(t, removal, src)
					manual.Remove("a")
					assert.Equal(t, lifecycle.Deselected, <-heard)
				})
			})
		}
	}
}

func TestACleanupTellsAnUnlabelledNamespaceFromADeletedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		c.create("a", "1", blue)
		c.create("b", "2", blue)
		heard := departures(t, lifecycle.DispatchRemove, resolver.New(c.source()))
		c.update(namespace("a", "1", nil))
		assert.Equal(t, lifecycle.Deselected, <-heard)

		// As on a real server, it is Terminating first.
		terminating := namespace("b", "2", blue)
		terminating.DeletionTimestamp, terminating.Status.Phase = &metav1.Time{Time: time.Now()}, corev1.NamespaceTerminating
		c.update(terminating)
		c.delete("b")
		assert.Equal(t, lifecycle.Deleted, <-heard)
	})
}
