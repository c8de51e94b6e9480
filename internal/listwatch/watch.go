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
	steadyAfter = time.Second
	// The server ends a watch within ten minutes. One that is older has lost its server.
	longestWatch = 11 * time.Minute
)

func (l *loop[L, I]) watchOptions(version string) metav1.ListOptions {
	timeout := 300 + rand.Int64N(300) //nolint:gosec // so that watches that began together end apart
	return l.narrow(metav1.ListOptions{ResourceVersion: version, AllowWatchBookmarks: true, TimeoutSeconds: &timeout})
}

// resume opens a watch where the last one ended.
func (l *loop[L, I]) resume(ctx context.Context) (watch.Interface, error) {
	turn := l.turn()
	turn.Watch = true
	turn.Uncounted = l.isHeld.Load()
	w, err := l.watch(ctx, turn, false)
	if err == nil && l.isInDoubt() {
		l.check(ctx, func() {})
	}
	return w, err
}

// watch opens a plain watch.
func (l *loop[L, I]) watch(ctx context.Context, turn gate.Request, followsList bool) (w watch.Interface, err error) {
	var o *opening[L, I]
	err = l.request(ctx, turn, func(traced context.Context, r *request) (err error) {
		o = l.observeOpening(ctx, r, followsList)
		defer o.stop()
		w, err = l.open(traced, r, l.watchOptions(l.version))
		return err
	})
	if o != nil {
		err = o.conclude(ctx, err)
	}
	if err != nil {
		return nil, fmt.Errorf("failed to watch: %w", err)
	}
	return w, nil
}

// open calls the client, and names the failures that client-go hides.
func (l *loop[L, I]) open(ctx context.Context, r *request, opts metav1.ListOptions) (watch.Interface, error) {
	r.blockRetries()
	w, err := l.client.Watch(ctx, opts)
	turnedAway := r.allowRetries()
	switch {
	case reflect.TypeOf(w) == reflect.TypeOf(watch.NewEmptyWatch()): // client-go's answer to ten cut connections
		return nil, errHungUp
	case err == nil:
		return w, nil
	case isClosedByServer(err):
		return nil, errHungUp
	case turnedAway != nil && statusCode(err) == 0 && ctx.Err() == nil:
		return nil, turnedAway
	}
	return nil, err
}

// judge follows the end of a watch. It returns nil if that can be resumed at once.
func (l *loop[L, I]) judge(from string, err error) error {
	l.lostAt = time.Now()
	lasted := l.lostAt.Sub(l.sentAt)
	hasWorked := lasted >= steadyAfter || l.version != from
	if err == nil && !hasWorked {
		err = errClosedEarly
	}
	if isSilentLoss(err) {
		l.member.Unavailable(l.lostAt)
	}
	if l.version != from {
		l.badEnds = 0
	}
	// A proxy that resets streams does no more harm than one that closes them.
	if err == nil || hasWorked && isBrokenStream(err) {
		l.succeeded()
		return nil
	}
	if lasted >= recoveredAfter {
		l.succeeded()
	}
	return &endError{err}
}

func (l *loop[L, I]) apply(event watch.Event, isReplay bool) error {
	obj, err := objectOf(event)
	if err != nil {
		return err
	}
	version := obj.GetResourceVersion() // first, because a Transform may clear it
	switch event.Type {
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

func isTable(obj runtime.Object) bool {
	switch obj.(type) {
	case runtime.Unstructured, *metav1.Table:
		gvk := obj.GetObjectKind().GroupVersionKind()
		return gvk.Kind == "Table" && gvk.Group == metav1.GroupName
	}
	return false
}
