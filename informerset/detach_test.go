package informerset_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
)

// lateInformer always does what a stopping informer sometimes does: it lets no
// handler be removed until that has taken one last notification.
type lateInformer struct {
	cache.SharedIndexInformer
	handler cache.ResourceEventHandler
}

func (i *lateInformer) AddEventHandler(h cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	i.handler = h
	return i.SharedIndexInformer.AddEventHandler(h)
}

func (i *lateInformer) RemoveEventHandler(r cache.ResourceEventHandlerRegistration) error {
	i.handler.OnAdd(newObject("a/late", "1"), false)
	return i.SharedIndexInformer.RemoveEventHandler(r)
}

func TestANotificationDuringTheDetachNeitherBlocksTheStopNorIsHeard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := informerset.New(setOptions{})
		v, err := informerset.Watch(set, "configmaps", informerset.FromInformer(func(namespace string) cache.SharedIndexInformer {
			c := memoryClient{namespace, make(chan watch.Event)}
			return &lateInformer{SharedIndexInformer: cache.NewSharedIndexInformer(plainListWatch{&cache.ListWatch{
				ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return c.List(ctx, o) },
				WatchFuncWithContext: c.Watch,
			}}, &corev1.ConfigMap{}, time.Hour, nil)}
		}, feedOptions{}))
		if err != nil {
			t.Fatal(err)
		}
		v.Handle(func(_ context.Context, e event) {
			if e.Object.Name == "late" {
				t.Errorf("heard %v after the stop", e.Type)
			}
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := errors.Join(set.Add(ctx, "a"), set.Remove(ctx, "a"), set.Close()); err != nil {
			t.Error(err)
		}
	})
}
