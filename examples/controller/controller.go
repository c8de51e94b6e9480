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

type controller struct {
	client     kubernetes.Interface
	configMaps *informerset.View[string, *corev1.ConfigMap]
	queue      workqueue.TypedRateLimitingInterface[cache.ObjectName]
}

func newController(client kubernetes.Interface, configMaps *informerset.View[string, *corev1.ConfigMap]) *controller {
	c := &controller{client, configMaps, workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[cache.ObjectName]())}
	configMaps.Handle(func(_ context.Context, e informerset.Event[string, *corev1.ConfigMap]) {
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
		switch err := c.sync(ctx, name); {
		case err == nil, errors.Is(err, informerset.ErrNotWatched): // its namespace has left
			c.queue.Forget(name)
		default:
			slog.WarnContext(ctx, "will retry", "configmap", name, "err", err)
			c.queue.AddRateLimited(name)
		}
		c.queue.Done(name)
	}
}

func (c *controller) sync(ctx context.Context, name cache.ObjectName) error {
	indexer, err := c.configMaps.Indexer(name.Namespace)
	if err != nil {
		return err
	}
	configMap, err := listers.NewConfigMapLister(indexer).ConfigMaps(name.Namespace).Get(name.Name)
	if apierrors.IsNotFound(err) {
		return nil // really deleted
	} else if err != nil {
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
