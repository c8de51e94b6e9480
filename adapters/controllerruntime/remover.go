package controllerruntime

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
)

// A remover takes finalizers off the objects of one kind in one namespace. It needs the right to
// patch them or to update them, as the reconciler that put the finalizers there did.
type remover struct {
	collection caches.Collection
	finalizers []string

	objects     dynamic.ResourceInterface // nil until it is needed
	cannotPatch bool                      // the server has refused a patch, and accepted an update
}

// strip removes the finalizers from obj. If obj is no longer the server's version, it changes nothing
// and reports isOutdated. It must not retry on that conflict, because the object may now be one that
// is being deleted, whose finalizers are the reconciler's to remove. The drain's next round decides.
func (r *remover) strip(ctx context.Context, obj metav1.Object) (isOutdated bool, err error) {
	if r.objects == nil {
		r.objects, err = r.collection.Client()
		if err != nil {
			return false, err
		}
	}
	// One request that hangs must not stall the drain.
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	isOurs := func(name string) bool { return slices.Contains(r.finalizers, name) }
	kept := slices.DeleteFunc(slices.Clone(obj.GetFinalizers()), isOurs)
	if !r.cannotPatch {
		err = r.patch(ctx, obj, kept)
	}
	if r.cannotPatch || apierrors.IsForbidden(err) {
		isOutdated, err = r.update(ctx, obj, kept)
		r.cannotPatch = err == nil
	}
	switch {
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
		return true, nil
	case err != nil:
		return false, fmt.Errorf("remove the finalizers of %s: %w", obj.GetName(), err)
	}
	return isOutdated, nil
}

// patch sets the finalizers of obj to kept. The patch has a resource version, so it fails with a
// conflict if the object has changed.
func (r *remover) patch(ctx context.Context, obj metav1.Object, kept []string) error {
	type metadata struct {
		ResourceVersion string   `json:"resourceVersion"`
		Finalizers      []string `json:"finalizers"`
	}
	patch, err := json.Marshal(map[string]metadata{
		"metadata": {ResourceVersion: obj.GetResourceVersion(), Finalizers: kept},
	})
	if err != nil {
		return err
	}
	patched, err := r.objects.Patch(ctx, obj.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil {
		return err
	}
	return r.checkStripped(patched)
}

// update does what patch does, for an operator that may only update. It reads the whole object with a
// list by name, so that it needs no right to get.
func (r *remover) update(ctx context.Context, obj metav1.Object, kept []string) (isOutdated bool, err error) {
	byName := fields.OneTermEqualSelector(metav1.ObjectNameField, obj.GetName())
	list, err := r.objects.List(ctx, metav1.ListOptions{FieldSelector: byName.String()})
	if err != nil {
		return false, err
	}
	for i := range list.Items {
		whole := &list.Items[i]
		if whole.GetName() != obj.GetName() || whole.GetResourceVersion() != obj.GetResourceVersion() {
			continue
		}
		whole.SetFinalizers(kept)
		updated, err := r.objects.Update(ctx, whole, metav1.UpdateOptions{})
		if err != nil {
			return false, err
		}
		return false, r.checkStripped(updated)
	}
	return true, nil
}

// checkStripped fails if the object that the server has stored still has one of the finalizers.
func (r *remover) checkStripped(stored metav1.Object) error {
	if hasAnyFinalizer(stored, r.finalizers) {
		return errors.New("the server kept one, as when a webhook adds it")
	}
	return nil
}
