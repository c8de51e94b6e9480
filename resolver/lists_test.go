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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// An answer gives the names that a list request finds.
type answer func(context.Context, metav1.ListOptions) ([]string, error)

// A scriptedClient lists what answer says. Its watches pass events on.
type scriptedClient[L runtime.Object] struct {
	answer answer
	events chan watch.Event
	listOf func(names []string) L
}

func (c scriptedClient[L]) List(ctx context.Context, opts metav1.ListOptions) (L, error) {
	names, err := c.answer(ctx, opts)
	return c.listOf(names), err
}

func (c scriptedClient[L]) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewProxyWatcher(c.events), nil
}

func namespacesNamed(names []string) *corev1.NamespaceList {
	list := &corev1.NamespaceList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}}
	for _, name := range names {
		list.Items = append(list.Items, *namespace(name, "", blue))
	}
	return list
}

func configMapNaming(names []string) *corev1.ConfigMapList {
	return &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}, Items: []corev1.ConfigMap{{
		ObjectMeta: metav1.ObjectMeta{Name: "tenants"}, Data: map[string]string{"list": strings.Join(names, ",")},
	}}}
}

// withEachListingSource runs test on each source that lists and watches. expire
// ends the source's watch with a 410.
func withEachListingSource(t *testing.T, newAnswer func() answer, test func(r *rig, expire func())) {
	for name, newSource := range map[string]func(answer, chan watch.Event) lifecycle.Source[string]{
		"Namespaces": func(a answer, events chan watch.Event) lifecycle.Source[string] {
			return resolver.Namespaces(scriptedClient[*corev1.NamespaceList]{a, events, namespacesNamed}, selector)
		},
		"ConfigMap": func(a answer, events chan watch.Event) lifecycle.Source[string] {
			return resolver.ConfigMap(scriptedClient[*corev1.ConfigMapList]{a, events, configMapNaming}, "tenants", "list")
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				events := make(chan watch.Event)
				test(run(t, lifecycle.DispatchRemove, newSource(newAnswer(), events)), func() {
					events <- watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("too old").ErrStatus}
				})
			})
		})
	}
}

func TestASourceNeverListsFromALaggingCache(t *testing.T) {
	lagging := func(_ context.Context, opts metav1.ListOptions) ([]string, error) {
		switch {
		case opts.ResourceVersion != "":
			return []string{"kept", "offboarded"}, nil
		case opts.Limit != 500:
			return nil, fmt.Errorf("the limit is %d", opts.Limit)
		}
		return []string{"kept", "onboarded"}, nil
	}
	withEachListingSource(t, func() answer { return lagging }, func(r *rig, expire func()) {
		r.noted("start kept", "start onboarded")
		expire()
		time.Sleep(time.Minute)
		r.noted()
		r.live("kept", "onboarded")
		assert.NoError(r.t, r.lc.Health().SourceErr)
	})
}

func TestASourcesRelistWithoutAnAnswerIsRetried(t *testing.T) {
	secondHangs := func() answer {
		var lists atomic.Int32
		return func(ctx context.Context, _ metav1.ListOptions) ([]string, error) {
			switch lists.Add(1) {
			case 1:
				return []string{"a"}, nil
			case 2:
				<-ctx.Done()
				return nil, ctx.Err()
			}
			return []string{"a", "b"}, nil
		}
	}
	withEachListingSource(t, secondHangs, func(r *rig, expire func()) {
		expire()
		time.Sleep(10 * time.Second)
		r.live("a")
		assert.ErrorContains(r.t, r.lc.Health().SourceErr, "no answer")
		time.Sleep(90 * time.Second)
		r.live("a", "b")
		assert.NoError(r.t, r.lc.Health().SourceErr)
	})
}
