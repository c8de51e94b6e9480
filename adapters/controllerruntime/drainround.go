package controllerruntime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
	"github.com/tenure/tenure/informerset"
)

// A round is what one check of the server has found.
type round struct {
	left []leftover
	// refusal is a 403, and failure any other error.
	refusal, failure error
	// isOutdated says that an object changed before its finalizers could be removed.
	isOutdated bool
}

// addError keeps the first 403 and the first other error. err may be nil.
func (r *round) addError(collection caches.Collection, err error) {
	if err == nil {
		return
	}
	err = fmt.Errorf("%s: %w", collection.Kind(), err)
	if apierrors.IsForbidden(err) {
		r.refusal = cmp.Or(r.refusal, err)
	} else {
		r.failure = cmp.Or(r.failure, err)
	}
}

// checkServer lists each kind on the server, and returns the objects that the reconcilers have yet to
// finish with. If mayStrip is set, it removes the finalizers that are the drain's to remove. It goes
// on after an error, so that one kind or object holds up no other.
func (d *drain) checkServer(ctx context.Context, mayStrip bool) *round {
	collections, err := d.collections(ctx)
	r := &round{failure: err}
	for _, collection := range collections {
		remover := &remover{collection: collection, finalizers: d.finalizers}
		err := collection.EachOnServer(ctx, func(obj metav1.Object) {
			if !d.isBlockedBy(obj) {
				return
			}
			if d.strips {
				d.tenant.noteFound()
			}
			if !d.mustStrip(collection, obj) {
				r.left = append(r.left, newLeftover(collection, obj))
				return
			}
			if mayStrip {
				d.tenant.wasStripped.Store(true)
				isOutdated, err := remover.strip(ctx, obj)
				if d.strips && err == nil && !isOutdated {
					d.tenant.noteStripped(obj)
				}
				r.isOutdated = r.isOutdated || isOutdated
				r.addError(collection, err)
			}
		})
		if !apierrors.IsForbidden(err) || d.mayHaveFinalizers(collection) {
			r.addError(collection, err)
		}
	}
	return r
}

// isBlockedBy reports whether obj keeps the drain from finishing. In a terminating namespace each live
// object does, as it may yet get a finalizer.
func (d *drain) isBlockedBy(obj metav1.Object) bool {
	if d.isTerminating && obj.GetDeletionTimestamp() == nil {
		return true
	}
	return hasAnyFinalizer(obj, d.finalizers)
}

func hasAnyFinalizer(obj metav1.Object, finalizers []string) bool {
	return slices.ContainsFunc(obj.GetFinalizers(), func(name string) bool {
		return slices.Contains(finalizers, name)
	})
}

// mustStrip reports whether the drain itself must remove the finalizers of obj, in place of a
// reconciler. Even a drain that otherwise leaves that to the reconcilers does so for a malformed
// object, which they cannot read.
func (d *drain) mustStrip(collection caches.Collection, obj metav1.Object) bool {
	if d.isTerminating || obj.GetDeletionTimestamp() != nil {
		return false
	}
	return d.strips || collection.IsMalformed(obj.GetName())
}

// mayHaveFinalizers reports whether a kind that the server refuses to list may still hold the
// finalizers. If not, the refusal is ignored: an operator may well have rights in the whole cluster to
// the kinds that it finalizes, and have lost the others.
func (d *drain) mayHaveFinalizers(collection caches.Collection) bool {
	cached, err := collection.Objects()
	if errors.Is(err, informerset.ErrNotSynced) {
		wasNeverGranted := slices.Contains(d.tenants.servingStatusOf(d.namespace).unserved, collection.Resource())
		return collection.IsRequired() && !wasNeverGranted
	}
	if err != nil {
		return true
	}
	return slices.ContainsFunc(cached, func(obj client.Object) bool { return hasAnyFinalizer(obj, d.finalizers) })
}
