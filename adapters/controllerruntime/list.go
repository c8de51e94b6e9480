package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"net/http"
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

// List implements client.Reader. If a List over all namespaces fails because a tenant has not synced,
// it also fails the reconcile that ctx belongs to.
func (c *tenantCache) List(ctx context.Context, out client.ObjectList, opts ...client.ListOption) (err error) {
	l := &listing{tenants: c.tenants, call: reconcileCallFrom(ctx), isInMapFunction: sync.OnceValue(isInMapFunction)}
	options := l.parse(opts)
	l.Query, err = c.NewQuery(ctx, out, options)
	if err == nil {
		switch {
		case options.Namespace != "":
			err = l.AwaitAndAdd(ctx, options.Namespace)
		case l.IsClusterScoped():
			return l.listClusterScoped(ctx, out)
		default:
			err = l.addAll(ctx)
		}
	}
	if err == nil {
		return l.Into(out)
	}
	if options.Namespace == "" && errors.Is(err, informerset.ErrNotSynced) && !l.failsOnlyStrictly {
		l.call.fail(err)
	}
	return err
}

// A listing is one call of List.
type listing struct {
	*caches.Query
	tenants         *Tenants
	call            *reconcileCall
	isStrict        bool
	skipped         *Skipped // nil unless the caller has passed one
	isInMapFunction func() bool

	giveUpAt time.Time // when it stops waiting for tenants that are starting; zero until it first waits
	anyRead  bool      // some namespace could be read
	// skippedErr is the error of a namespace that was left out.
	skippedErr error
	// failure is the error of a namespace that must not be left out.
	failure error
	// failsOnlyStrictly says that the list would be complete if it were not Strict.
	failsOnlyStrictly bool
}

// parse takes Strict and Skipped from opts, and returns controller-runtime's own options.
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

// acceptsPartial reports whether the caller takes a result that lacks some tenants. It may walk the
// stack, so call it only once something is missing.
func (l *listing) acceptsPartial() bool {
	if l.isStrict {
		return false
	}
	return l.skipped != nil || l.isInMapFunction()
}

// addAll adds every namespace that the kind is watched in.
func (l *listing) addAll(ctx context.Context) error {
	l.call.beforeListAll()
	var tenants []string
	if l.FollowsTenants() {
		snapshot := l.tenants.snapshot(l.tenantsToAsk)
		if err := l.checkSnapshot(snapshot.unknown, snapshot.partial); err != nil {
			return err
		}
		tenants = snapshot.namespaces
	}
	for _, namespace := range l.Pinned() {
		l.add(ctx, namespace)
	}
	for _, namespace := range tenants {
		if !l.IsPinned(namespace) {
			l.add(ctx, namespace)
		}
	}
	if l.FollowsTenants() {
		// A tenant may have been handed over to another replica meanwhile.
		if err := l.checkSnapshot(l.tenants.snapshotErrors()); err != nil {
			l.failsOnlyStrictly = false
			return err
		}
	}
	hasSkippedAll := l.skippedErr != nil && !l.anyRead
	if l.failure == nil && hasSkippedAll && l.acceptsPartial() {
		l.failure = l.skippedErr
	}
	if l.failure != nil {
		err := fmt.Errorf(
			"list %s in all namespaces: %w: a namespace cannot be read in full, and the operator's log says which",
			l.Kind(), informerset.ErrNotSynced)
		return withStatusCode(err, l.failure)
	}
	return nil
}

// tenantsToAsk returns this replica's tenants, without those that an index shows to have no match.
func (l *listing) tenantsToAsk() []string {
	if l.isStrict {
		// A strict List also looks for malformed objects, which no index has.
		return l.tenants.lifecycle.Desired()
	}
	tenants, hasLeftOut, ok := l.Narrow()
	if !ok {
		return l.tenants.lifecycle.Desired()
	}
	l.anyRead = hasLeftOut
	return tenants
}

// checkSnapshot returns the List's error, if any, given the errors of a snapshot of the tenants.
func (l *listing) checkSnapshot(unknown, partial error) error {
	switch {
	case unknown != nil:
		return fmt.Errorf("list %s in all namespaces: %w", l.Kind(), unknown)
	case partial != nil && !l.acceptsPartial():
		return fmt.Errorf("list %s in all namespaces: %w", l.Kind(), partial)
	}
	return nil
}

// add adds the objects of one namespace, or records why it cannot. After one namespace has failed the
// List, the others are still tried, without waiting, so that status names every holdup.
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
	if err == nil {
		l.anyRead = true
		if l.Len() > before && !l.IsPinned(namespace) {
			l.markListed(namespace)
		}
		return
	}
	if l.HasLeft(err) {
		return
	}
	maySkip := errors.Is(err, informerset.ErrNotSynced) && ctx.Err() == nil && !l.needs(namespace, err)
	if maySkip {
		l.skippedErr = err
		if l.skipped != nil {
			l.skipped.Namespaces = append(l.skipped.Namespaces, namespace)
		}
		return
	}
	// A plain List would do without a malformed object, and without a tenant that is not essential.
	isOnlyStrict := false
	if l.isStrict {
		isOnlyStrict = isRead || !l.isEssential(namespace, err)
	}
	wasOnlyStrict := l.failure == nil || l.failsOnlyStrictly
	l.failsOnlyStrictly = isOnlyStrict && wasOnlyStrict
	l.failure = err
	l.reportHoldup(namespace, err)
}

// needs reports whether the list must fail without namespace, which err keeps from being read.
func (l *listing) needs(namespace string, err error) bool {
	if l.isStrict {
		return true
	}
	return l.isEssential(namespace, err) && !l.acceptsPartial()
}

// isEssential reports whether a list without namespace is incomplete. A reconcile needs its own
// namespace, unless that is being deleted.
func (l *listing) isEssential(namespace string, err error) bool {
	if l.IsPinned(namespace) {
		return true
	}
	status := l.tenants.servingStatusOf(namespace)
	if l.call.isFor(l.tenants, namespace) && !status.isTerminating {
		return true
	}
	return !status.mayBeLeftOut(l.Resource(), err)
}

// awaitAndAdd tries again to add a namespace that has not synced, as err says. It waits for a
// namespace that the List needs, and for the reconcile's own. It waits for the others only while the
// kind is new, since the first List of a kind would otherwise have nothing.
func (l *listing) awaitAndAdd(ctx context.Context, namespace string, err error) error {
	switch {
	case l.needs(namespace, err):
		l.awaitStart(ctx, namespace)
	case l.call.isFor(l.tenants, namespace):
		// A reconcile waits for its own namespace with no further limit.
	case l.IsNew():
		whileNew, cancel := l.WhileNew(ctx)
		defer cancel()
		ctx = whileNew
	default:
		return err
	}
	return l.AwaitAndAdd(ctx, namespace)
}

// awaitStart blocks while a tenant is starting, for at most startWait. The time counts from the
// tenant's start, so that one which hangs does not slow down every List.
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
	// If the wait times out, the read that follows returns the error.
	_ = l.tenants.progress.Await(ctx, isOver)
}

// markListed marks a tenant as served, because a result now holds its objects. Later results must hold
// them too.
func (l *listing) markListed(namespace string) {
	if tenant, ok := l.tenants.running.Get(namespace); ok {
		l.tenants.markServed(tenant)
	}
}

// reportHoldup shows in status that a tenant holds up Lists. It leaves out what status has anyway: a
// pinned namespace, and a malformed object. It also leaves out a tenant that fails only its own
// reconciles, and one that can be read, as when the List's context has ended.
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
	if !isHeldUp() {
		// The tenant has synced meanwhile, and the announcement that clears its holdup may have come
		// first.
		t.holdups.clear(t.lifecycle, namespace)
	}
}

// withStatusCode adds to err the status code that the server has answered with in cause, if it has.
// Nothing else of cause may be passed on: it names a tenant, and err may end up in another's status.
func withStatusCode(err, cause error) error {
	var status apierrors.APIStatus
	if !errors.As(cause, &status) || status.Status().Code == http.StatusNotFound {
		return err
	}
	code := status.Status().Code
	return fmt.Errorf("%w: %w", err, &apierrors.StatusError{ErrStatus: metav1.Status{
		Status:  metav1.StatusFailure,
		Code:    code,
		Reason:  status.Status().Reason,
		Message: fmt.Sprintf("%d %s", code, http.StatusText(int(code))),
	}})
}
