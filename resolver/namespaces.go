package resolver

import (
	"context"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/revision"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// anchorNamespace cannot be deleted, so its UID tells one cluster from another.
const anchorNamespace = metav1.NamespaceSystem

// Namespaces returns a source that desires the namespaces that match selector,
// which is in kubectl's syntax; an empty one matches all. A namespace's version
// is its UID. A terminating one stays desired until it is gone, even if it loses
// its label, so that the program can clear its own finalizers.
//
// client is usually clientset.CoreV1().Namespaces(), and needs the rights to
// list and watch them. A selector that [ParseSelector] refuses makes Run fail.
func Namespaces[L runtime.Object](client listwatch.Client[L], selector string) lifecycle.Source[string] {
	name := strings.TrimSpace("namespaces " + selector)
	return newSource(name, shape{}, func(ctx context.Context, node *claims.Node[string]) error {
		if client == nil {
			return errors.New("the namespace client is nil")
		}
		matches, err := ParseSelector(selector)
		if err != nil {
			return err
		}
		server := &namespaceLookUp[L]{client: client}
		w := &namespaceWatch{
			Health:   inner.Health[string]{Node: node, Resource: "namespaces"},
			selector: matches,
			registry: claims.NewRegistry(node, anchorNamespace, server.uidOf, server.recheck),
		}
		// All namespaces are watched, which takes the same rights. With the
		// selector on the server, unlabelling would look like deletion.
		listwatch.Run[L](ctx, client, listwatch.Options{Small: true, Listed: w.noteListed}, w)
		return nil
	})
}

// A namespaceWatch is the listwatch.Sink of Namespaces.
type namespaceWatch struct {
	inner.Health[string]
	selector labels.Selector
	registry *claims.Registry[string]
	listing  claims.Listing // of the list that comes next
}

// A namespace is what the watch keeps of each item of a list, until the list is complete.
type namespace struct {
	name string
	claims.Object
}

// Keep implements listwatch.Sink. It panics on an object without metadata, which the loop reports
// as trouble.
func (w *namespaceWatch) Keep(obj runtime.Object) namespace {
	ns := obj.(metav1.Object)
	return namespace{name: ns.GetName(), Object: claims.Object{
		UID:         string(ns.GetUID()),
		Selected:    w.selector.Matches(labels.Set(ns.GetLabels())),
		Revision:    revision.Of(ns.GetResourceVersion()),
		Terminating: ns.GetDeletionTimestamp() != nil,
	}}
}

func (w *namespaceWatch) Put(obj runtime.Object) {
	ns := w.Keep(obj)
	w.registry.Put(ns.name, ns.Object)
}

func (w *namespaceWatch) Delete(obj runtime.Object) {
	ns := w.Keep(obj)
	w.registry.Delete(ns.name, ns.Object)
}

// noteListed keeps what the loop says about a list, for the Replace that follows.
func (w *namespaceWatch) noteListed(listed uint64, followsRestore bool) {
	w.listing = claims.Listing{Revision: listed, FollowsRestore: followsRestore}
}

func (w *namespaceWatch) Replace(list []namespace) {
	byName := make(map[string]claims.Object, len(list))
	for _, ns := range list {
		byName[ns.name] = ns.Object
	}
	w.registry.Replace(byName, w.listing)
}

// Trouble implements listwatch.Sink. If the namespaces may be listed but not watched, it adds what
// that means for offboarding: a list alone is too old to begin a departure.
func (w *namespaceWatch) Trouble(err error) {
	if errors.Is(err, listwatch.ErrUnwatched) {
		err = fmt.Errorf("%w; with offboarding, a deselected tenant does not leave until that is granted", err)
	}
	w.Health.Trouble(err)
}
