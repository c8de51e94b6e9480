package listwatch

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/gate"
)

const (
	// A watch that has lasted this long has worked, as client-go's Reflector sees it too.
	stableAfter = time.Second
	// The server ends a watch within ten minutes. One that is older has lost its server.
	longestWatch = 11 * time.Minute
)

func (l *loop[L, I]) watchOptions(version string) metav1.ListOptions {
	// The timeout is random so that watches that began together end apart.
	seconds := 300 + rand.Int64N(300) //nolint:gosec // jitter needs no secrecy
	opts := metav1.ListOptions{ResourceVersion: version, AllowWatchBookmarks: true, TimeoutSeconds: &seconds}
	return l.withSelectors(opts)
}

// resume opens a watch where the last one ended. After an outage, it also starts a check for a restore.
func (l *loop[L, I]) resume(ctx context.Context) (watch.Interface, error) {
	priority := l.priority()
	priority.Watch = true
	priority.Uncounted = l.isHeld.Load()
	w, err := l.watch(ctx, priority, false)
	if err != nil {
		return nil, err
	}
	l.noteOutages()
	if l.needsCheck.Load() {
		l.check(ctx, func() {})
	}
	return w, nil
}

// watch opens a plain watch from the loop's version. followsList says that the server has just
// answered a list.
func (l *loop[L, I]) watch(ctx context.Context, priority gate.Request, followsList bool) (watch.Interface, error) {
	var (
		w       watch.Interface
		pending *pendingWatch[L, I] // nil unless the gate has admitted the request
	)
	err := l.request(ctx, priority, func(traced context.Context, r *request) (err error) {
		pending = l.newPendingWatch(ctx, r, followsList)
		defer pending.stop()
		w, err = l.open(traced, r, l.watchOptions(l.version))
		return err
	})
	if pending != nil {
		err = pending.conclude(ctx, err)
	}
	if err != nil {
		return nil, fmt.Errorf("failed to watch: %w", err)
	}
	return w, nil
}

// open calls the client's Watch, and returns an error for the failures that client-go hides.
func (l *loop[L, I]) open(ctx context.Context, r *request, opts metav1.ListOptions) (watch.Interface, error) {
	r.blockRetries()
	w, err := l.client.Watch(ctx, opts)
	retryCause := r.allowRetries()
	switch {
	case reflect.TypeOf(w) == reflect.TypeOf(watch.NewEmptyWatch()):
		// client-go returns an empty watch and no error after ten cut connections.
		return nil, errHungUp
	case err == nil:
		return w, nil
	case isClosedByServer(err):
		return nil, errHungUp
	case retryCause != nil && !isAnswer(err) && ctx.Err() == nil:
		// err says only that the rate limiter has refused the retry.
		return nil, retryCause
	}
	return nil, err
}

// watchEnded takes the end of the watch that began at the version from. err is nil if the server
// closed it. It returns nil if the loop can resume at once, and otherwise the attempt's failure.
func (l *loop[L, I]) watchEnded(from string, err error) error {
	l.lostAt = time.Now()
	lasted := l.lostAt.Sub(l.sentAt)
	hasWorked := lasted >= stableAfter || l.version != from
	if err == nil && !hasWorked {
		err = errClosedEarly
	}
	if isConnectionLost(err) {
		l.member.Unavailable(l.lostAt)
	}
	if l.version != from {
		l.badEnds = 0
	}
	// A proxy that resets streams does no more harm than one that closes them.
	wasReset := err != nil && hasWorked && isBrokenStream(err)
	if err == nil || wasReset {
		l.resetBackoff()
		return nil
	}
	if lasted >= recoveredAfter {
		l.resetBackoff()
	}
	return &watchEndError{err}
}

// apply gives the Sink one event, and moves the loop's version on to it. The events of a replay
// come in no order, so a watch cannot resume from their versions.
func (l *loop[L, I]) apply(event watch.Event, isReplay bool) error {
	obj, err := objectOf(event)
	if err != nil {
		return err
	}
	// The version is read first, because the Sink's Transform may clear it.
	version := obj.GetResourceVersion()
	switch l.eventType(event) {
	case watch.Added, watch.Modified:
		l.sink.Put(event.Object)
	case watch.Deleted:
		l.sink.Delete(event.Object)
	}
	if l.version != "" && !isReplay {
		l.version = version
	}
	return nil
}

// objectOf returns the metadata of an event's object, or the error that the event stands for.
func objectOf(event watch.Event) (metav1.Object, error) {
	if event.Type == watch.Error {
		return nil, apierrors.FromObject(event.Object)
	}
	if isTable(event.Object) {
		return nil, errTable
	}
	return meta.Accessor(event.Object)
}

var errTable = errors.New("the client asks for tables, not objects")

// isTable reports whether obj is what the server sends to a client that asks for kubectl's columns.
func isTable(obj runtime.Object) bool {
	switch obj.(type) {
	case runtime.Unstructured, *metav1.Table:
		gvk := obj.GetObjectKind().GroupVersionKind()
		return gvk.Kind == "Table" && gvk.Group == metav1.GroupName
	}
	return false
}
