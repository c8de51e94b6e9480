package main

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

const (
	mirrorLabel = "example.com/mirror"
	finalizer   = "example.com/mirror"
)

// A mirrorer is an ordinary reconciler. Like most, it takes NotFound to mean that an
// object was deleted. It knows nothing of tenure.
type mirrorer struct {
	client.Client
	finalize bool // whether each source gets the finalizer
}

// Reconcile keeps a copy of a labelled ConfigMap, which is its source. It deletes that mirror when the source
// is deleted or loses its label.
func (m *mirrorer) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var source corev1.ConfigMap
	if err := m.Get(ctx, req.NamespacedName, &source); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	mirror := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: req.Namespace, Name: req.Name + "-mirror"}}
	if source.Labels[mirrorLabel] != "true" || source.DeletionTimestamp != nil {
		if err := m.deleteIfOurs(ctx, mirror, req.Name); client.IgnoreNotFound(err) != nil {
			return ctrl.Result{}, err
		}
		return ctrl.Result{}, m.changeFinalizer(ctx, &source, controllerutil.RemoveFinalizer)
	}
	// An earlier process may have had other flags, and left a finalizer that is no longer needed.
	change := controllerutil.RemoveFinalizer
	if m.finalize {
		change = controllerutil.AddFinalizer
	}
	if err := m.changeFinalizer(ctx, &source, change); err != nil {
		return ctrl.Result{}, err
	}
	_, err := ctrl.CreateOrUpdate(ctx, m, mirror, func() error {
		if mirror.UID != "" && !isMirrorOf(mirror, req.Name) {
			return fmt.Errorf("ConfigMap %s exists, and is not a mirror", mirror.Name)
		}
		mirror.Data = source.Data
		mirror.BinaryData = source.BinaryData
		return ctrl.SetControllerReference(&source, mirror, m.Scheme())
	})
	return ctrl.Result{}, err
}

// changeFinalizer applies controllerutil's AddFinalizer or RemoveFinalizer, and writes source if it has changed.
func (m *mirrorer) changeFinalizer(
	ctx context.Context, source *corev1.ConfigMap, change func(client.Object, string) bool,
) error {
	hasChanged := change(source, finalizer)
	if !hasChanged {
		return nil
	}
	return client.IgnoreNotFound(m.Update(ctx, source))
}

// deleteIfOurs deletes mirror, unless it is somebody else's ConfigMap that only has a mirror's name.
func (m *mirrorer) deleteIfOurs(ctx context.Context, mirror *corev1.ConfigMap, source string) error {
	if err := m.Get(ctx, client.ObjectKeyFromObject(mirror), mirror); err != nil {
		return err
	}
	if !isMirrorOf(mirror, source) {
		return nil
	}
	return m.Delete(ctx, mirror, client.Preconditions{UID: &mirror.UID})
}

func isMirrorOf(mirror *corev1.ConfigMap, source string) bool {
	owner := metav1.GetControllerOf(mirror)
	return owner != nil && owner.Kind == "ConfigMap" && owner.Name == source
}
