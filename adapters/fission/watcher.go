package fission

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// WatchOptions configure a Watcher. The zero value works.
type WatchOptions struct {
	// LabelSelector and FieldSelector are in kubectl's syntax.
	LabelSelector, FieldSelector string
	// In maps a tenant to the namespace that is watched for it, as
	// Settings.FunctionNamespaceOf does. The default is the tenant's own.
	In func(namespace string) string
	// DeleteOnStop calls the handler's DeleteFunc for each object of a namespace that
	// stops, unless the process is shutting down. Set it for a DeleteFunc that only forgets,
	// as the timer's does. The objects still exist, so never set it for one that destroys.
	DeleteOnStop bool
}

// A Watcher is the component for a part of Fission that has no adapter, such as the
// timer. It gives one kind's events to the client-go handler that the part already has.
type Watcher struct {
	*Driver

	set  *informerset.Set[string]
	view *informerset.View[string, metav1.Object]
	// err says why the arguments of Watch were bad. Process.Add and Start return it.
	err error
	// earlyScopes holds each scope from the beginning of its start. The Driver holds a scope
	// only once its watch has synced, which is after the handler's first events.
	earlyScopes kit.Values[string, *lifecycle.Scope[string]]
}

// Watch returns a Watcher that is called name in status. clientFor is usually a method
// value, such as crds.TimeTriggers, and h receives the objects that it returns, for
// several namespaces at once. A bad argument makes Process.Add and Start fail.
func Watch[L runtime.Object, C informerset.Client[L]](
	name string, clientFor func(namespace string) C, h cache.ResourceEventHandler, opts WatchOptions,
) *Watcher {
	w := &Watcher{set: informerset.New(informerset.Options[string]{Alias: opts.In})}
	w.Driver = NewDriver(name, w, lifecycle.Options{}, w.set)
	if h == nil {
		w.err = fmt.Errorf("%s: the handler is nil", name)
		return w
	}
	feed := informerset.FeedOptions[metav1.Object]{
		LabelSelector: opts.LabelSelector,
		FieldSelector: opts.FieldSelector,
	}
	w.view, w.err = informerset.Watch(w.set, name, informerset.Reflector(clientFor, feed))
	if w.err != nil {
		return w
	}
	onStop := informerset.IgnoreLeftScope
	if opts.DeleteOnStop {
		onStop = informerset.LeftScopeAsDelete
	}
	w.view.Handle(w.view.Bridge(h, onStop))
	return w
}

// View returns the watch, for [Lister]. It is nil if Watch had a bad argument.
func (w *Watcher) View() *informerset.View[string, metav1.Object] { return w.view }

// Go is like [Driver.Go], but works from a namespace's first event on, which comes before the
// namespace counts as running.
func (w *Watcher) Go(namespace string, f func(ctx context.Context)) (started bool) {
	scope, _ := w.earlyScopes.Get(namespace)
	return goIn(scope, f)
}

// Start implements lifecycle.Subscriber.
func (w *Watcher) Start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	if w.err != nil {
		return lifecycle.Permanent(w.err)
	}
	w.earlyScopes.Put(scope, scope)
	if err := w.set.Start(ctx, scope); err != nil {
		return err
	}
	return w.MarkRunning(ctx, scope)
}
