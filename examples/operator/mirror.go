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

// mirrorer is an ordinary reconciler. Like most, it takes NotFound to mean that an
// object was deleted. It knows nothing of tenure.
type mirrorer struct {
	client.Client
	finalize bool
}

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
		return ctrl.Result{}, m.edit(ctx, &source, controllerutil.RemoveFinalizer)
	}
	change := controllerutil.RemoveFinalizer // an earlier run may have had other flags
	if m.finalize {
		change = controllerutil.AddFinalizer
	}
	if err := m.edit(ctx, &source, change); err != nil {
		return ctrl.Result{}, err
	}
	_, err := ctrl.CreateOrUpdate(ctx, m, mirror, func() error {
		if mirror.UID != "" && !mirrors(mirror, req.Name) {
			return fmt.Errorf("ConfigMap %s exists, and is not a mirror", mirror.Name)
		}
		mirror.Data, mirror.BinaryData = source.Data, source.BinaryData
		return ctrl.SetControllerReference(&source, mirror, m.Scheme())
	})
	return ctrl.Result{}, err
}

func (m *mirrorer) edit(ctx context.Context, source *corev1.ConfigMap, change func(client.Object, string) bool) error {
	if !change(source, finalizer) {
		return nil
	}
	return client.IgnoreNotFound(m.Update(ctx, source))
}

func (m *mirrorer) deleteIfOurs(ctx context.Context, mirror *corev1.ConfigMap, source string) error {
	if err := m.Get(ctx, client.ObjectKeyFromObject(mirror), mirror); err != nil || !mirrors(mirror, source) {
		return err
	}
	return m.Delete(ctx, mirror, client.Preconditions{UID: &mirror.UID})
}

func mirrors(mirror *corev1.ConfigMap, source string) bool {
	owner := metav1.GetControllerOf(mirror)
	return owner != nil && owner.Kind == "ConfigMap" && owner.Name == source
}
