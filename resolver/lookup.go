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
	// The namespace controller waits 5 seconds before it empties a namespace. So one that was not
	// terminating this long ago has no successor yet.
	roundLength = 2 * time.Second
)

// These are the resource versions of a list that cannot lag, and of one from the server's cache.
const consistent, cached = "", "0"

// A lookUps asks the server about one namespace at a time. It lists, which spares a right.
type lookUps[L runtime.Object] struct {
	client listwatch.Client[L]

	mu    sync.Mutex
	round *round // nil until the first question
}

// A round shares answers for roundLength, since each write of a finalizer asks for one.
type round struct {
	began time.Time
	byUID map[string]*question // the lookUps' lock guards it
	// listed is the revision of a consistent list in this round, or zero. Such a list takes up to 100 ms
	// after a write of any kind, so the others of the round read a cache that has reached its revision.
	listed atomic.Uint64
}

type question struct {
	turn     chan struct{} // holds a value while a caller asks
	isSteady bool          // an answer of this round has said so
}

// An answer has no UID if there is no such namespace.
type answer struct {
	uid           string
	isTerminating bool
	listed        uint64
}

// isSteady reports whether the namespace with uid is there, and is not terminating.
func (a answer) isSteady(uid string) bool { return a.uid == uid && !a.isTerminating }

// uidOf is the claims.LookUp, whose answer cannot lag.
func (l *lookUps[L]) uidOf(ctx context.Context, name string) (uid string, listed uint64, err error) {
	a, err := l.ask(ctx, name, consistent)
	return a.uid, a.listed, err
}

// recheck is the claims.Recheck. It blocks while another caller asks about uid, or until ctx ends.
func (l *lookUps[L]) recheck(ctx context.Context, name, uid string) (holder string, err error) {
	r, q := l.join(uid)
	select {
	case q.turn <- struct{}{}:
		defer func() { <-q.turn }()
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

// askInRound takes the word of the server's cache only that nothing has happened to the namespace.
func (l *lookUps[L]) askInRound(ctx context.Context, r *round, name, uid string) (answer, error) {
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

func (l *lookUps[L]) join(uid string) (*round, *question) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.round == nil || time.Since(l.round.began) >= roundLength {
		l.round = &round{began: time.Now(), byUID: map[string]*question{}}
	}
	if l.round.byUID[uid] == nil {
		l.round.byUID[uid] = &question{turn: make(chan struct{}, 1)}
	}
	return l.round, l.round.byUID[uid]
}

func (l *lookUps[L]) ask(ctx context.Context, name, resourceVersion string) (a answer, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	opts := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String(), ResourceVersion: resourceVersion}
	var list L
	err = listwatch.Do(ctx, l.client, gate.Request{Class: gate.Urgent}, func(ctx context.Context) (err error) {
		list, err = l.client.List(ctx, opts)
		return err
	})
	if err != nil {
		return a, err
	}
	about, err := meta.ListAccessor(list)
	if err != nil {
		return a, err
	}
	a.listed = revision.Of(about.GetResourceVersion())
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
