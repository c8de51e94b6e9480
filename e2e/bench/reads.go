package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// measureReads goes round the namespaces for a second with each sort of read.
func (a *arena) measureReads(ctx context.Context, reader client.Reader, r result) error {
	if reader == nil {
		return nil
	}
	namespaces := a.initial()
	measure := func(column string, unit time.Duration, read func(namespace string) error) error {
		began, reads := time.Now(), 0
		for ; time.Since(began) < time.Second; reads++ {
			if err := read(namespaces[reads%len(namespaces)]); err != nil {
				return err
			}
		}
		r[column] = float64(time.Since(began)) / float64(unit) / float64(reads)
		return nil
	}
	list := func(atLeast int, opts ...client.ListOption) error {
		var configMaps corev1.ConfigMapList
		if err := reader.List(ctx, &configMaps, opts...); err != nil || len(configMaps.Items) >= atLeast {
			return err
		}
		return fmt.Errorf("listed %d ConfigMaps, want %d", len(configMaps.Items), atLeast)
	}
	return errors.Join(
		measure(getOne, time.Nanosecond, func(namespace string) error {
			return reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "config-0"}, &corev1.ConfigMap{})
		}),
		measure(listOne, time.Nanosecond, func(namespace string) error { return list(configMapsEach, client.InNamespace(namespace)) }),
		measure(listAll, time.Millisecond, func(string) error { return list(configMapsEach * len(namespaces)) }),
	)
}
