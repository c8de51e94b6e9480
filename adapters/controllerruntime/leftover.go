package controllerruntime

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
)

// watchLag is how long the cache gets to show the next of the changes that the server has shown.
const watchLag = 2 * time.Second

// A leftover is an object that something waits for.
type leftover struct {
	collection caches.Collection
	name       string
	uid        types.UID
}

// awaitLeftovers blocks until the cache has none of left that matches, and returns those that
// remain if ctx ends first, or none goes for as long as patience.
func (r *tenantRun) awaitLeftovers(ctx context.Context, left []leftover, patience time.Duration, matches func(client.Object) bool) []leftover {
	remains := func(l leftover) bool {
		obj, err := l.collection.Get(l.name)
		if err != nil {
			return !apierrors.IsNotFound(err)
		}
		return obj.GetUID() == l.uid && matches(obj)
	}
	timer := time.NewTimer(patience)
	defer timer.Stop()
	for isPatient := true; ; {
		next, before := r.changed.Next(), len(left)
		if isPatient { // looking at the first alone keeps each event's cost constant
			for len(left) > 0 && !remains(left[0]) {
				left = left[1:]
			}
		} else {
			left = slices.DeleteFunc(left, func(l leftover) bool { return !remains(l) })
		}
		if len(left) == 0 || !isPatient && len(left) == before {
			return left
		}
		if len(left) < before {
			timer.Reset(patience)
		}
		select {
		case <-next:
			isPatient = true
		case <-timer.C:
			isPatient = false
		case <-ctx.Done():
			return left
		}
	}
}
