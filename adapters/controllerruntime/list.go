package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// startWait is how long lists wait for a tenant, from when it began to start.
const startWait = 5 * time.Second

// Strict is a client.ListOption. It makes a List over all namespaces fail with
// informerset.ErrNotSynced unless every tenant has synced, even one that has never been served,
// and no object is missing because a transform refused it. The latter also holds for a
// cluster-scoped kind. A List in one namespace is never strict: it leaves out an
// object that the transform has never accepted.
//
// If the List would have succeeded without it, the error does not cancel the reconcile, and
// is the caller's to handle.
type Strict struct{}

// ApplyToList changes nothing: the cache looks for the option itself.
func (Strict) ApplyToList(*client.ListOptions) {}

// A *Skipped is a client.ListOption. It makes a List over all namespaces return the tenants that
// have synced on this replica, as a map function's does, and fail only if none has. Each call in
// flight needs its own.
type Skipped struct {
	// Namespaces are this replica's tenants that had not synced, in no order. With read-your-writes
	// consistency, they include those whose objects are in the List but lack a write.
	Namespaces []string
}

// ApplyToList changes nothing: the cache looks for the option itself.
func (*Skipped) ApplyToList(*client.ListOptions) {}

// List implements client.Reader.
func (c *tenantCache) List(ctx context.Context, out client.ObjectList, opts ...client.ListOption) (err error) {
	l := &listing{tenants: c.tenants, call: reconcileCallFrom(ctx), isInMapFunction: sync.OnceValue(isInMapFunction)}
	options := l.parse(opts)
	l.Query, err = c.NewQuery(ctx, out, options)
	switch {
	case err != nil:
	case options.Namespace != "":
		err = l.AwaitAndAdd(ctx, options.Namespace)
	case !l.IsClusterScoped():
		err = l.addAll(ctx)
	default:
		return l.listClusterScoped(ctx, out)
	}
	if options.Namespace == "" && errors.Is(err, informerset.ErrNotSynced) && !l.failsOnlyStrictly {
		l.call.fail(err)
	}
	if err != nil {
		return err
	}
	return l.Into(out)
}

// A listing is one call of List.
type listing struct {
	*caches.Query
	tenants         *Tenants
	call            *reconcileCall
	isStrict        bool
	skipped         *Skipped // nil unless the caller has passed one
	isInMapFunction func() bool

	giveUpAt time.Time // zero until it has waited for a start
	anyRead  bool
	// lacks is the error of a namespace that was left out, and failure that of one that must not be.
	lacks, failure error
	// failsOnlyStrictly says that the list would be complete if it were not Strict.
	failsOnlyStrictly bool
}

func (l *listing) parse(opts []client.ListOption) (options client.ListOptions) {
	for _, opt := range opts {
		switch opt := opt.(type) {
		case Strict, *Strict:
			l.isStrict = true
		case *Skipped:
			if opt != nil {
				opt.Namespaces = nil
				l.skipped = opt
			}
		}
	}
	options.ApplyOptions(opts)
	return options
}

func (l *listing) listClusterScoped(ctx context.Context, out client.ObjectList) error {
	err := l.AwaitAndAdd(ctx, "")
	if err == nil && l.isStrict {
		err = l.Check("")
	}
	if err != nil {
		return err
	}
	return l.Into(out)
}

// acceptsPartial is asked only once something is missing, because it may walk the stack.
func (l *listing) acceptsPartial() bool {
	return !l.isStrict && (l.skipped != nil || l.isInMapFunction())
}

// addAll adds every namespace that the kind is watched in.
func (l *listing) addAll(ctx context.Context) error {
	l.call.beforeListAll()
	var tenants []string
	if l.FollowsTenants() {
		r := l.tenants.snapshot(l.tenantsToAsk)
		if err := l.checkSnapshot(r.unknown, r.partial); err != nil {
			return err
		}
		tenants = r.namespaces
	}
	for _, namespace := range l.Pinned() {
		l.add(ctx, namespace)
	}
	for _, namespace := range tenants {
		if !l.IsPinned(namespace) {
			l.add(ctx, namespace)
		}
	}
	if l.FollowsTenants() { // a tenant may have been handed over meanwhile
		if err := l.checkSnapshot(l.tenants.snapshotErrors()); err != nil {
			l.failsOnlyStrictly = false
			return err
		}
	}
	if l.failure == nil && l.lacks != nil && !l.anyRead && l.acceptsPartial() {
		l.failure = l.lacks
	}
	if l.failure != nil {
		err := fmt.Errorf("list %s in all namespaces: %w: a namespace cannot be read in full, and the operator's log says which", l.Kind(), informerset.ErrNotSynced)
		return withStatusCode(err, l.failure)
	}
	return nil
}

// tenantsToAsk leaves out those that an index shows to have no match.
func (l *listing) tenantsToAsk() []string {
	if l.isStrict { // it also looks for malformed objects, which no index has
		return l.tenants.lifecycle.Desired()
	}
	tenants, hasLeftOut, ok := l.Narrow()
	if !ok {
		return l.tenants.lifecycle.Desired()
	}
	l.anyRead = hasLeftOut
	return tenants
}

// judge takes the faults of a roster.
func (l *listing) checkSnapshot(unknown, partial error) error {
	switch {
	case unknown != nil:
		return fmt.Errorf("list %s in all namespaces: %w", l.Kind(), unknown)
	case partial != nil && !l.acceptsPartial():
		return fmt.Errorf("list %s in all namespaces: %w", l.Kind(), partial)
	}
	return nil
}

// add goes on after a failure, without waiting, so that status names every holdup.
func (l *listing) add(ctx context.Context, namespace string) {
	before := l.Len()
	err := l.Add(namespace)
	if err != nil && l.failure == nil && errors.Is(err, informerset.ErrNotSynced) {
		err = l.awaitAndAdd(ctx, namespace, err)
	}
	isRead := err == nil
	if isRead && l.isStrict {
		err = l.Check(namespace)
	}
	switch {
	case err == nil:
		l.anyRead = true
		if l.Len() > before && !l.IsPinned(namespace) {
			l.markListed(namespace)
		}
	case l.HasLeft(err):
	case errors.Is(err, informerset.ErrNotSynced) && ctx.Err() == nil && !l.needs(namespace, err):
		l.lacks = err
		if l.skipped != nil {
			l.skipped.Namespaces = append(l.skipped.Namespaces, namespace)
		}
	default:
		isDispensable := l.isStrict && (isRead || !l.isEssential(namespace, err))
		l.failsOnlyStrictly = isDispensable && (l.failure == nil || l.failsOnlyStrictly)
		l.failure = err
		l.reportHoldup(namespace, err)
	}
}

// needs reports whether the list must fail without namespace, which err keeps from being read.
func (l *listing) needs(namespace string, err error) bool {
	return l.isStrict || l.isEssential(namespace, err) && !l.acceptsPartial()
}

// isEssential reports whether a list without namespace is incomplete. A reconcile needs its own
// namespace, unless that is being deleted.
func (l *listing) isEssential(namespace string, err error) bool {
	if l.IsPinned(namespace) {
		return true
	}
	s := l.tenants.servingStatusOf(namespace)
	return l.call.isFor(l.tenants, namespace) && !s.isTerminating || !s.mayBeLeftOut(l.Resource(), err)
}

// awaitAndAdd waits for a namespace that the list needs. It waits for the others only while
// the kind is new, or its first list would have nothing.
func (l *listing) awaitAndAdd(ctx context.Context, namespace string, err error) error {
	switch {
	case l.needs(namespace, err):
		l.awaitStart(ctx, namespace)
	case l.call.isFor(l.tenants, namespace):
	case l.IsNew():
		whileNew, cancel := l.WhileNew(ctx)
		defer cancel()
		ctx = whileNew
	default:
		return err
	}
	return l.AwaitAndAdd(ctx, namespace)
}

// awaitStart blocks while a tenant is starting. The time counts from its start, so that one
// which hangs does not slow down every list.
func (l *listing) awaitStart(ctx context.Context, namespace string) {
	isOver := func() bool {
		status, _ := l.tenants.lifecycle.Status(namespace)
		isStarting := status.Phase == lifecycle.Pending || status.Phase == lifecycle.Starting
		return !isStarting || time.Since(status.Since) >= startWait || l.ReadError(namespace) == nil
	}
	if l.giveUpAt.IsZero() {
		l.giveUpAt = time.Now().Add(startWait)
	}
	ctx, cancel := context.WithDeadline(ctx, l.giveUpAt)
	defer cancel()
	_ = l.tenants.progress.Await(ctx, isOver) // the read that follows has the error
}

// markListed is called once a result holds a tenant's objects. Later results must hold them too.
func (l *listing) markListed(namespace string) {
	if tenant, ok := l.tenants.running.Get(namespace); ok {
		l.tenants.markServed(tenant)
	}
}

// reportHoldup leaves out what status has anyway: a pinned namespace, and a malformed object. It
// also leaves out a tenant that fails only its own reconciles, or a list whose context has ended.
func (l *listing) reportHoldup(namespace string, err error) {
	t := l.tenants
	isHeldUp := func() bool { return errors.Is(l.ReadError(namespace), informerset.ErrNotSynced) }
	if l.IsPinned(namespace) || !isHeldUp() {
		return
	}
	if !l.isStrict && t.servingStatusOf(namespace).mayBeLeftOut(l.Resource(), err) {
		return
	}
	t.holdups.report(t.lifecycle, namespace, err)
	if !isHeldUp() { // its change was announced before the report
		t.holdups.clear(t.lifecycle, namespace)
	}
}

// isInMapFunction reports whether the caller is within one of controller-runtime's event handlers
// or predicates. They cannot return an error, so a failed List there would lose the event. Many
// do not use the context that they are given, so only the stack can tell.
func isInMapFunction() bool {
	callers := make([]uintptr, 256)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	for hasMore := true; hasMore; {
		var frame runtime.Frame
		frame, hasMore = frames.Next()
		name, isStock := strings.CutPrefix(frame.Function, controllerRuntimePackages)
		if isStock && (strings.HasPrefix(name, "handler.") || strings.HasPrefix(name, "source.") || strings.HasPrefix(name, "internal/source.")) {
			return true
		}
	}
	return false
}

// withStatusCode adds to err the status code that the server has answered with in cause, if it has.
// Nothing else of cause may be passed on: it names a tenant, and err may end up in another's status.
func withStatusCode(err, cause error) error {
	var status apierrors.APIStatus
	if !errors.As(cause, &status) || status.Status().Code == http.StatusNotFound {
		return err
	}
	code, reason := status.Status().Code, status.Status().Reason
	answer := metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: fmt.Sprintf("%d %s", code, http.StatusText(int(code)))}
	return fmt.Errorf("%w: %w", err, &apierrors.StatusError{ErrStatus: answer})
}
