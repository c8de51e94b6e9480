package resolver

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// FromObjects returns a source that desires a key while any object asks for it, such as
// the namespaces that Tenant resources list. It watches the objects of client that match
// selector; an empty one matches all. Keys have no version, and leave as Deselected.
// A selector that [ParseSelector] refuses makes Run fail.
//
// If keysOf fails, panics or returns an invalid key, the object keeps its last keys and
// Health.SourceErr names it. If it fails when the source starts, its keys are unknown,
// and Health.Incomplete is true until it is mended.
func FromObjects[K comparable, T metav1.Object, L runtime.Object](
	client listwatch.Client[L], selector string, keysOf func(T) ([]K, error),
) lifecycle.Source[K] {
	name := strings.TrimSpace("objects " + selector)
	return newSource(name, shape{}, func(ctx context.Context, node *claims.Node[K]) error {
		if client == nil || keysOf == nil {
			return errors.New("FromObjects was given a nil client or function")
		}
		if _, err := ParseSelector(selector); err != nil {
			return err
		}
		listwatch.Run(ctx, client, listwatch.Options{LabelSelector: selector}, &objectWatch[K, T]{
			Health: inner.Health[K]{Node: node, Resource: "objects"}, keysOf: keysOf,
			asked: map[string][]K{}, askers: map[K]int{}, unread: map[string]bool{},
		})
		return nil
	})
}

// An objectWatch is the listwatch.Sink of FromObjects.
type objectWatch[K comparable, T metav1.Object] struct {
	inner.Health[K]
	keysOf func(T) ([]K, error)

	asked  map[string][]K  // the keys of each object, by its name; even one without keys has an entry
	askers map[K]int       // how many times each key is in asked
	listed bool            // the first list is in
	unread map[string]bool // objects that have failed ever since the first list
}

// An ask is what one object asks for.
type ask[K comparable] struct {
	object string // its namespace and name
	keys   []K
	err    error // why its keys could not be worked out
	gone   bool  // the object has been deleted, or is no longer selected
}

// Keep implements listwatch.Sink. It calls keysOf, so that a list's objects need not be kept.
func (w *objectWatch[K, T]) Keep(raw runtime.Object) (a ask[K]) {
	a.object = objectName(raw)
	if obj, ok := raw.(T); ok {
		a.err = panics.Catch(func() (err error) {
			a.keys, err = w.validKeysOf(obj)
			return err
		})
	} else {
		a.err = fmt.Errorf("it is a %T, but the function takes a %v", raw, reflect.TypeFor[T]())
	}
	a.err = problems.Bound(a.err)
	return a
}

// validKeysOf returns a copy of the keys that obj asks for, or an error if any is invalid.
func (w *objectWatch[K, T]) validKeysOf(obj T) ([]K, error) {
	asked, err := w.keysOf(obj)
	if err != nil {
		return nil, err
	}
	for _, key := range asked {
		if err := keys.Check(key); err != nil {
			return nil, err
		}
	}
	return slices.Clone(asked), nil
}

func objectName(raw runtime.Object) string {
	if obj, ok := raw.(metav1.Object); ok {
		return cache.MetaObjectToName(obj).String()
	}
	return ""
}

func (w *objectWatch[K, T]) Put(obj runtime.Object) { w.apply(w.Keep(obj)) }

func (w *objectWatch[K, T]) Delete(obj runtime.Object) {
	w.apply(ask[K]{object: objectName(obj), gone: true})
}

func (w *objectWatch[K, T]) Replace(list []ask[K]) {
	listed := make(map[string]bool, len(list))
	for _, a := range list {
		listed[a.object] = true
		if a.err != nil && !w.listed {
			w.unread[a.object] = true
		}
	}
	for object := range w.asked {
		if !listed[object] {
			list = append(list, ask[K]{object: object, gone: true})
		}
	}
	if !w.listed && len(w.unread) > 0 {
		// An object that has never been read has no last keys, and might ask for any.
		w.Node.Unsure(func(K) bool { return true })
	}
	w.listed = true
	w.apply(list...)
}

// apply replaces what each object asks for. It adds all keys before it removes any, so that a key
// that moves between objects keeps running.
func (w *objectWatch[K, T]) apply(asks ...ask[K]) {
	var withdrawn []K
	wasUnsure := len(w.unread) > 0
	for _, a := range asks {
		w.Node.ReportInput("object "+a.object, a.err)
		if a.err != nil {
			a.keys = w.asked[a.object]
		} else {
			delete(w.unread, a.object)
		}
		for _, key := range a.keys {
			w.askers[key]++
			if w.askers[key] == 1 {
				w.Node.Add(key, "")
			}
		}
		withdrawn = append(withdrawn, w.asked[a.object]...)
		w.asked[a.object] = a.keys
		if a.gone {
			delete(w.asked, a.object)
		}
	}
	for _, key := range withdrawn {
		w.askers[key]--
		if w.askers[key] == 0 {
			delete(w.askers, key)
			w.Node.Remove(key, claims.Deselected)
		}
	}
	if wasUnsure && len(w.unread) == 0 {
		w.Node.Unsure(nil)
	}
}
