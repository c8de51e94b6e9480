package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/internal/backoff"
)

const (
	// shortPause keeps a newcomer from paying for the last one's watches.
	shortPause = 10 * time.Millisecond
	// lonePause outlasts the 100 ms between the server's requests for etcd's
	// progress, which a consistent list may have to wait for.
	lonePause   = 150 * time.Millisecond
	loneSamples = 20
)

func newcomerNames(n int) []string { return names("newcomer", n) }

// measureNewcomers labels the newcomers and unlabels them again, then adds them directly.
func (a *arena) measureNewcomers(ctx context.Context, run running, r result) error {
	newcomers := newcomerNames(a.newcomers)
	label := func(namespace string, wanted bool) error {
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"%t"}}}`, wantedLabel, wanted)
		_, err := a.client.CoreV1().Namespaces().Patch(ctx, namespace, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	}
	measureLabels := func(column string, namespaces []string, pause time.Duration) error {
		times, err := timeEach(ctx, namespaces, pause, func(ns string) error { return errors.Join(label(ns, true), run.awaitActive(ns)) })
		for _, namespace := range namespaces {
			err = errors.Join(err, label(namespace, false))
		}
		r[column] = quantile(times, 0.5)
		return errors.Join(err, a.settle(ctx))
	}
	if run.awaitActive != nil {
		requests := a.requests.Load()
		if err := measureLabels(labelled, newcomers, shortPause); err != nil {
			return err
		}
		r[addCalls] = float64(a.requests.Load()-requests)/float64(a.newcomers) - 2 // the patches are ours
		if err := measureLabels(loneLabel, newcomers[:min(a.newcomers, loneSamples)], lonePause); err != nil {
			return err
		}
	}
	if run.add == nil {
		return nil
	}
	requests := a.requests.Load()
	times, err := timeEach(ctx, newcomers, shortPause, run.add)
	if err != nil {
		return err
	}
	r[addMedian], r[addP99] = quantile(times, 0.5), quantile(times, 0.99)
	r[addCalls] = float64(a.requests.Load()-requests) / float64(a.newcomers)
	return nil
}

func timeEach(ctx context.Context, namespaces []string, pause time.Duration, step func(namespace string) error) (milliseconds []float64, err error) {
	for _, namespace := range namespaces {
		began := time.Now()
		if err := step(namespace); err != nil {
			return nil, err
		}
		milliseconds = append(milliseconds, time.Since(began).Seconds()*1000)
		backoff.Sleep(ctx, pause)
	}
	return milliseconds, nil
}
