package resolver

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/revision"
)

const (
	lookUpTimeout = 30 * time.Second
	// roundLength is how long an answer may be reused. The namespace controller waits 5 seconds
	// before it empties a namespace. So one that was not terminating this long ago has no successor
	// yet.
	roundLength = 2 * time.Second
)

// These are the resource versions with which a list is requested.
const (
	consistent = ""  // the answer cannot lag
	cached     = "0" // the answer may come from the server's cache
)

// A namespaceLookUp asks the server about one namespace at a time. It lists by name, so that it
// needs no right to get.
type namespaceLookUp[L runtime.Object] struct {
	client listwatch.Client[L]

	mu    sync.Mutex
	round *round // nil until the first question
}

// A round is a period of roundLength in which callers share answers. Without it, each write of a
// finalizer would cost a request.
type round struct {
	began time.Time
	byUID map[string]*question // guarded by namespaceLookUp.mu
	// listed is the revision of the first consistent list in this round, or zero. Such a list takes
	// up to 100 ms after a write of any kind. So the round's later requests read the server's
	// cache, provided that it has reached this revision.
	listed atomic.Uint64
}

// A question is what the callers of one round share about one namespace UID.
type question struct {
	asking   chan struct{} // a lock that guards isSteady, and holds a value while a caller asks
	isSteady bool          // an answer in this round has shown the namespace there, and not terminating
}

// An answer is what the server has said about one name.
type answer struct {
	uid           string // empty if there is no such namespace
	isTerminating bool
	listed        uint64 // the revision of the list
}

// isSteady reports whether the namespace with uid is there, and is not terminating.
func (a answer) isSteady(uid string) bool { return a.uid == uid && !a.isTerminating }

// uidOf is the claims.LookUp, whose answer cannot lag.
func (l *namespaceLookUp[L]) uidOf(ctx context.Context, name string) (uid string, listed uint64, err error) {
	a, err := l.ask(ctx, name, consistent)
	return a.uid, a.listed, err
}

// recheck is the claims.Recheck. It blocks while another caller asks about uid, or until ctx ends.
func (l *namespaceLookUp[L]) recheck(ctx context.Context, name, uid string) (holder string, err error) {
	r, q := l.join(uid)
	select {
	case q.asking <- struct{}{}:
		defer func() { <-q.asking }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if q.isSteady {
		return uid, nil
	}
	a, err := l.askInRound(ctx, r, name, uid)
	if err != nil {
		return "", err
	}
	q.isSteady = a.isSteady(uid)
	return a.uid, nil
}

// askInRound tries the server's cache first, if the round has a revision to check that against. It
// accepts a cached answer only if that shows the namespace steady, and otherwise asks for a
// consistent one.
func (l *namespaceLookUp[L]) askInRound(ctx context.Context, r *round, name, uid string) (answer, error) {
	if listed := r.listed.Load(); listed > 0 {
		a, err := l.ask(ctx, name, cached)
		if err != nil {
			return a, err
		}
		// The answer may come from another API server than that list did.
		hasCaughtUp := a.listed >= listed
		if hasCaughtUp && a.isSteady(uid) {
			return a, nil
		}
	}
	a, err := l.ask(ctx, name, consistent)
	if err == nil {
		r.listed.CompareAndSwap(0, a.listed)
	}
	return a, err
}

// join returns the current round, which it begins if the last is over, and its question about uid.
func (l *namespaceLookUp[L]) join(uid string) (*round, *question) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.round == nil || time.Since(l.round.began) >= roundLength {
		l.round = &round{began: time.Now(), byUID: map[string]*question{}}
	}
	if l.round.byUID[uid] == nil {
		l.round.byUID[uid] = &question{asking: make(chan struct{}, 1)}
	}
	return l.round, l.round.byUID[uid]
}

// ask lists the namespace of one name. It blocks for lookUpTimeout at most.
func (l *namespaceLookUp[L]) ask(ctx context.Context, name, resourceVersion string) (a answer, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	opts := metav1.ListOptions{FieldSelector: selectName(name), ResourceVersion: resourceVersion}
	var list L
	err = listwatch.Do(ctx, l.client, gate.Request{Class: gate.Urgent}, func(ctx context.Context) (err error) {
		list, err = l.client.List(ctx, opts)
		return err
	})
	if err != nil {
		return a, err
	}
	listMeta, err := meta.ListAccessor(list)
	if err != nil {
		return a, err
	}
	a.listed = revision.Of(listMeta.GetResourceVersion())
	err = meta.EachListItem(list, func(obj runtime.Object) error {
		ns, err := meta.Accessor(obj)
		if err == nil && ns.GetName() == name {
			a.uid = string(ns.GetUID())
			a.isTerminating = ns.GetDeletionTimestamp() != nil
		}
		return err
	})
	return a, err
}

// selectName returns the field selector for the object of one name.
func selectName(name string) string {
	return fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
}
