package controllerruntime

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
)

// watchLag is how long the cache gets to show the next of the changes that the server has shown.
const watchLag = 2 * time.Second

// A leftover is an object that a drain or a stop waits for.
type leftover struct {
	collection caches.Collection
	name       string
	uid        types.UID
}

func newLeftover(collection caches.Collection, obj metav1.Object) leftover {
	return leftover{collection: collection, name: obj.GetName(), uid: obj.GetUID()}
}

// awaitLeftovers blocks until each of left has gone from the cache, or no longer matches. It returns
// those that remain if ctx ends first, or if none goes for as long as timeout.
func (r *tenantRun) awaitLeftovers(
	ctx context.Context, left []leftover, timeout time.Duration, matches func(client.Object) bool,
) []leftover {
	isGone := func(l leftover) bool {
		obj, err := l.collection.Get(l.name)
		if err != nil {
			return apierrors.IsNotFound(err)
		}
		return obj.GetUID() != l.uid || !matches(obj)
	}
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	hasTimedOut := false
	for {
		changed := r.changed.Next()
		before := len(left)
		if hasTimedOut {
			left = slices.DeleteFunc(left, isGone)
		} else {
			// Looking only at the front keeps the cost of each event constant.
			for len(left) > 0 && isGone(left[0]) {
				left = left[1:]
			}
		}
		switch {
		case len(left) == 0:
			return left
		case len(left) < before:
			timer.Reset(timeout)
		case hasTimedOut:
			return left
		}
		select {
		case <-changed:
			hasTimedOut = false
		case <-timer.C:
			hasTimedOut = true
		case <-ctx.Done():
			return left
		}
	}
}
