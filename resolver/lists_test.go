package resolver_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// A laggingCache sends the lists that allow a cache to a server that is behind. It fails the others
// unless they ask for full pages.
type laggingCache[L runtime.Object] struct {
	listwatch.Client[L]
	behind listwatch.Client[L]
}

func (c laggingCache[L]) List(ctx context.Context, opts metav1.ListOptions) (list L, err error) {
	switch {
	case opts.ResourceVersion != "":
		return c.behind.List(ctx, opts)
	case opts.Limit != 500:
		return list, fmt.Errorf("the limit is %d", opts.Limit)
	}
	return c.Client.List(ctx, opts)
}

// selectAll makes both Namespaces and ConfigMap desire the names.
func (c cluster) selectAll(names ...string) {
	for _, name := range names {
		c.put(name, "", blue)
	}
	c.Put(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: "tenants"},
		Data:       map[string]string{"list": strings.Join(names, ",")},
	})
}

// forEachListingSource runs test on each source that lists and watches. The source reads c, whose
// cache has the contents of behind.
func forEachListingSource(t *testing.T, test func(t *testing.T, c, behind cluster, source lifecycle.Source[string])) {
	sources := map[string]func(c, behind cluster) lifecycle.Source[string]{
		"Namespaces": func(c, behind cluster) lifecycle.Source[string] {
			client := laggingCache[*corev1.NamespaceList]{Client: c.Namespaces(), behind: behind.Namespaces()}
			return resolver.Namespaces(client, selector)
		},
		"ConfigMap": func(c, behind cluster) lifecycle.Source[string] {
			client := laggingCache[*corev1.ConfigMapList]{
				Client: c.ConfigMaps("system"),
				behind: behind.ConfigMaps("system"),
			}
			return resolver.ConfigMap(client, "tenants", "list")
		},
	}
	for name, newSource := range sources {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, behind := newCluster(), newCluster()
				test(t, c, behind, newSource(c, behind))
			})
		})
	}
}

func TestASourceNeverListsFromALaggingCache(t *testing.T) {
	forEachListingSource(t, func(t *testing.T, c, behind cluster, source lifecycle.Source[string]) {
		behind.selectAll("kept", "offboarded")
		c.selectAll("kept", "onboarded")
		r := run(t, lifecycle.DispatchRemove, source)
		r.expectLive("kept", "onboarded")
		assert.Equal(t, 2, len(r.Take()), "starts")

		c.Bump(1) // expires the watch
		time.Sleep(time.Minute)
		r.expect()
		r.expectLive("kept", "onboarded")
		assert.NoError(t, r.lc.Health().SourceErr)
		assert.Equal(t, 2, c.Requests()["list"])
	})
}

func TestASourcesRelistWithoutAnAnswerIsRetried(t *testing.T) {
	forEachListingSource(t, func(t *testing.T, c, _ cluster, source lifecycle.Source[string]) {
		var lists atomic.Int32
		c.Intercept(func(ctx context.Context, r memserver.Request) error {
			if r.Verb != "list" {
				return nil
			}
			if lists.Add(1) == 2 {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		c.selectAll("a")
		r := run(t, lifecycle.DispatchRemove, source)

		// The watch expires before it has delivered b.
		c.Lag(true)
		c.selectAll("a", "b")
		c.Compact()
		c.Lag(false)
		time.Sleep(10 * time.Second)
		r.expectLive("a")
		assert.ErrorContains(t, r.lc.Health().SourceErr, "no answer")
		time.Sleep(90 * time.Second)
		r.expectLive("a", "b")
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}
