package informerset

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/problems"
)

// An informer never says that it has recovered. It retries at most a minute
// apart, so this long without a new error means that it has.
const quietMeansHealed = 70 * time.Second

// An informerHandler passes the events and errors of a user's informer to one stream.
type informerHandler[K comparable, T metav1.Object] struct {
	ctx          context.Context // ends when the stream stops
	to           sink[K, T]
	leaveGate    func() // called once the informer has synced or failed
	informer     sharedInformer
	registration cache.ResourceEventHandlerRegistration
	missesErrors bool // the informer had started before its errors could be taken over

	mu            sync.Mutex
	failedAt      time.Time // zero while healthy
	failedVersion string    // the informer's resource version at that time
	isPolling     bool      // a goroutine is in pollUntilHealed
	hasSynced     bool      // the stream has synced, which is later than the informer
}

func (h *informerHandler[K, T]) OnAdd(obj any, _ bool) { h.apply(obj, false) }

// OnUpdate passes on a change or a resync. It drops the equal copies with which a relist repeats
// every object.
func (h *informerHandler[K, T]) OnUpdate(old, obj any) {
	isResync := reflect.ValueOf(obj).Kind() == reflect.Pointer && old == obj
	if isResync || !reflect.DeepEqual(old, obj) {
		h.apply(obj, false)
	}
}

func (h *informerHandler[K, T]) OnDelete(obj any) {
	tombstone, isTombstone := obj.(cache.DeletedFinalStateUnknown)
	if !isTombstone {
		h.apply(obj, true)
		return
	}
	if namespace, name, err := cache.SplitMetaNamespaceKey(tombstone.Key); err == nil {
		h.to.apply(store.Item[T]{Name: store.Name{Namespace: namespace, Name: name}, Gone: true})
	}
}

func (h *informerHandler[K, T]) apply(obj any, isDeleted bool) {
	raw, ok := obj.(runtime.Object)
	switch {
	case !ok:
		h.failed(fmt.Errorf("the informer holds a %T, which is not a runtime.Object", obj))
	case isDeleted:
		h.to.Delete(raw)
	default:
		h.to.Put(raw)
	}
}

// awaitSync blocks until h has received the informer's first list, or the stream stops. It polls,
// because client-go v0.34 has no channel for this, and its own wait takes 100 ms at a time.
func (h *informerHandler[K, T]) awaitSync() (hasSynced bool) {
	slowAt := time.Now().Add(listwatch.SlowAfter)
	isReported := false
	pause := time.Millisecond
	for !h.registration.HasSynced() {
		if !backoff.Sleep(h.ctx, pause) {
			return false
		}
		pause = min(pause+pause/4, 50*time.Millisecond)
		if !isReported && time.Now().After(slowAt) {
			isReported = true
			h.reportSlow()
		}
	}
	return true
}

// reportSlow reports an informer that neither syncs nor says why. If h misses its errors, no
// failure will ever come, so this has to count as one.
func (h *informerHandler[K, T]) reportSlow() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failedAt.IsZero() {
		h.to.reportHealth(errNoSync, h.missesErrors)
	}
}

// failed reports err, and sees to it that it is cleared once the informer has recovered.
func (h *informerHandler[K, T]) failed(err error) {
	err = problems.Keep(err)
	version := h.informer.LastSyncResourceVersion()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failedAt = time.Now()
	h.failedVersion = version
	h.leaveGate()
	h.to.reportHealth(err, true)
	if !h.isPolling {
		h.isPolling = true
		h.to.spawn(h.pollUntilHealed)
	}
}

// pollUntilHealed blocks until the last error has been cleared, or the stream stops.
func (h *informerHandler[K, T]) pollUntilHealed() {
	for backoff.Sleep(h.ctx, time.Second) {
		isHealed := h.poll()
		if isHealed {
			return
		}
	}
}

// poll clears the last error if the informer has recovered, and reports whether polling has ended.
func (h *informerHandler[K, T]) poll() (isHealed bool) {
	version := h.informer.LastSyncResourceVersion()
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.hasRecovered(version) {
		return false
	}
	h.isPolling = false
	h.clearError()
	return true
}

// markSynced makes the stream readable. It clears the last error, unless that may be later than the
// informer's list.
func (h *informerHandler[K, T]) markSynced() {
	h.to.markSynced()
	version := h.informer.LastSyncResourceVersion()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.hasSynced = true
	// For an informer without resource versions, the sync is the only sign of recovery.
	if version == "" || h.hasRecovered(version) {
		h.clearError()
	}
}

// hasRecovered reports whether the informer, which is at version now, has got past its last error,
// if it had any. h.mu is held.
func (h *informerHandler[K, T]) hasRecovered(version string) bool {
	if h.failedAt.IsZero() {
		return true
	}
	hasMovedOn := version != h.failedVersion || time.Since(h.failedAt) >= quietMeansHealed
	return h.hasSynced && hasMovedOn
}

// clearError reports the stream as healthy. h.mu is held.
func (h *informerHandler[K, T]) clearError() {
	h.failedAt = time.Time{}
	h.to.reportHealth(nil, false)
}
