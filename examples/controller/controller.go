package main

import (
	"context"
	"errors"
	"log/slog"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/tenure/tenure/informerset"
)

const entriesAnnotation = "example.com/entries"

// A controller keeps entriesAnnotation up to date on each ConfigMap in the View.
type controller struct {
	client     kubernetes.Interface
	configMaps *informerset.View[string, *corev1.ConfigMap]
	queue      workqueue.TypedRateLimitingInterface[cache.ObjectName]
}

func newController(client kubernetes.Interface, configMaps *informerset.View[string, *corev1.ConfigMap]) *controller {
	c := &controller{
		client:     client,
		configMaps: configMaps,
		queue:      workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[cache.ObjectName]()),
	}
	configMaps.Handle(func(_ context.Context, e informerset.Event[string, *corev1.ConfigMap]) {
		// LeftScope says that the object's namespace is no longer served, so there is nothing to sync.
		if e.Type != informerset.LeftScope {
			c.queue.Add(cache.MetaObjectToName(e.Object))
		}
	})
	return c
}

// run works until ctx ends. It needs no wait for the caches, because a namespace
// sends no event before it has synced.
func (c *controller) run(ctx context.Context) error {
	context.AfterFunc(ctx, c.queue.ShutDown)
	for {
		name, shutDown := c.queue.Get()
		if shutDown {
			return nil
		}
		err := c.sync(ctx, name)
		switch {
		case err == nil, errors.Is(err, informerset.ErrNotWatched):
			// ErrNotWatched says that the namespace has left, so a retry would be of no use.
			c.queue.Forget(name)
		default:
			slog.WarnContext(ctx, "will retry", "configmap", name, "err", err)
			c.queue.AddRateLimited(name)
		}
		c.queue.Done(name)
	}
}

// sync annotates one ConfigMap. It makes its lister afresh, because each namespace has a cache of its own.
func (c *controller) sync(ctx context.Context, name cache.ObjectName) error {
	indexer, err := c.configMaps.Indexer(name.Namespace)
	if err != nil {
		return err
	}
	configMap, err := listers.NewConfigMapLister(indexer).ConfigMaps(name.Namespace).Get(name.Name)
	if apierrors.IsNotFound(err) {
		// The ConfigMap has really been deleted. For a namespace that is not served, Indexer fails instead.
		return nil
	}
	if err != nil {
		return err
	}
	entries := strconv.Itoa(len(configMap.Data) + len(configMap.BinaryData))
	if configMap.Annotations[entriesAnnotation] == entries {
		return nil
	}
	configMap = configMap.DeepCopy()
	metav1.SetMetaDataAnnotation(&configMap.ObjectMeta, entriesAnnotation, entries)
	_, err = c.client.CoreV1().ConfigMaps(name.Namespace).Update(ctx, configMap, metav1.UpdateOptions{})
	return err
}
