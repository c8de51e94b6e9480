package controllerruntime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

var errUnconfirmed = errors.New("the server has yet to confirm the namespace")

// witnesses keep a tenant's reconcilers from the objects of the next namespace with its name. Its
// watches bring those for as long as the source lags, and no drain would remove their finalizers.
//
// A namespace is emptied before it goes. So a kind's cached objects are all the tenant's own while
// one of them, its witness, is known to be. The server is asked only when a kind has no witness,
// and none of its objects is older than the source's news.
//
// The methods work on nil, which is what a tenant has if nothing drains it.
type witnesses struct {
	tenants *Tenants
	scope   *lifecycle.Scope[string]
	// questions has one item. It retries, shows failures in the tenant's status, and ends with the cache.
	questions *kit.Queue[string, string]

	mu      sync.Mutex
	bySlice map[caches.Slice]cachedObject
	doubt   error // set from when a question is due until the namespace is confirmed
}

func (t *Tenants) newWitnesses(scope *lifecycle.Scope[string]) *witnesses {
	if !t.opts.mayDrain() {
		return nil
	}
	w := &witnesses{tenants: t, scope: scope, bySlice: map[caches.Slice]cachedObject{}}
	w.questions = kit.NewQueue(scope, "namespace", 1, func(ctx context.Context, _ string) error { return w.confirm(ctx) })
	return w
}

// check returns nil if all that is cached is the tenant's own. Otherwise it has the server asked,
// and the tenant's requests are woken by the answer. It does not block.
func (w *witnesses) check() error {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.doubt == nil && len(w.candidates()) > 0 {
		w.doubt = errUnconfirmed
		w.questions.Add(w.scope.Key())
	}
	return w.doubt
}

// checkRead follows a read of s, which may have changed since its reconcile was admitted. It blocks
// if the server must be asked, until that answers or ctx ends.
func (w *witnesses) checkRead(ctx context.Context, s caches.Slice) error {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	_, isNeeded := w.candidate(s)
	w.mu.Unlock()
	if !isNeeded {
		return nil
	}
	return w.confirm(ctx)
}

// confirm picks the candidates before it asks, because the answer speaks only for what came before it.
func (w *witnesses) confirm(ctx context.Context) (err error) {
	w.mu.Lock()
	candidates := w.candidates()
	w.mu.Unlock()
	if len(candidates) > 0 {
		err = w.scope.Confirm(ctx)
	}

	w.mu.Lock()
	wasInDoubt := w.doubt != nil
	if wasInDoubt {
		w.doubt = err
	}
	if err == nil {
		for _, c := range candidates {
			w.bySlice[c.slice] = c
		}
	}
	w.mu.Unlock()
	if wasInDoubt {
		w.tenants.wake(w.scope.Key())
	}
	return err
}

// candidates returns an object of each kind that needs a witness. w.mu is held.
func (w *witnesses) candidates() (found []cachedObject) {
	all, _ := w.tenants.group.Slices(w.scope.Key())
	for _, s := range all {
		if c, isNeeded := w.candidate(s); isNeeded {
			found = append(found, c)
		}
	}
	return found
}

// candidate makes an object the witness of s at once, if the source vouches for it. w.mu is held.
func (w *witnesses) candidate(s caches.Slice) (c cachedObject, isNeeded bool) {
	if witness, ok := w.bySlice[s]; s.IsPinned() || ok && witness.isCached() {
		return c, false
	}
	objs, _ := s.Objects() // a kind that cannot be read shows the reconcilers nothing
	if len(objs) == 0 {
		return c, false
	}
	// A random one outlasts half of the others on average, in whatever order they are deleted.
	c = cachedIn(s, objs[rand.IntN(len(objs))]) //nolint:gosec // it guards no secret
	oldest := slices.MinFunc(objs, byResourceVersion)
	if !w.scope.Vouches(oldest.GetResourceVersion(), oldest.GetCreationTimestamp().Time) {
		return c, true
	}
	w.bySlice[s] = c
	return c, false
}

func byResourceVersion(a, b client.Object) int {
	x, y := a.GetResourceVersion(), b.GetResourceVersion()
	return cmp.Or(cmp.Compare(len(x), len(y)), cmp.Compare(x, y))
}

// vetRead follows each read in one namespace. A reconcile that has read a successor's objects is cancelled.
func (t *Tenants) vetRead(ctx context.Context, s caches.Slice) error {
	if !t.opts.mayDrain() {
		return nil
	}
	c := callBehind(ctx)
	n, isRunning := t.running.Get(s.Namespace())
	if !isRunning || !c.isInFlight() {
		return nil
	}
	err := n.witnesses.checkRead(ctx, s)
	if err != nil {
		err = fmt.Errorf("%s in namespace %s: %w: %w", s.Kind(), n.name, informerset.ErrNotSynced, err)
		c.fail(err)
	}
	return err
}
