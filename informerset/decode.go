package informerset

import (
	"errors"
	"fmt"
	"math"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/weigh"
)

// entryBytes is about what an object's entry in a store takes.
const entryBytes = 64

// A decoder turns the objects of a feed into the items of a store.
type decoder[T metav1.Object] struct {
	topic     string                          // the View's name in status and errors
	transform func(runtime.Object) (T, error) // nil for none
	selector  labels.Selector
	// isPreselected says that a listwatch loop applies the selector. A user's informer or function
	// has no loop.
	isPreselected bool
}

// decode transforms and weighs one object. One that the label selector excludes is Gone, and is not
// transformed, so handlers receive the version that the View held.
func (d *decoder[T]) decode(raw runtime.Object, isDeleted bool) store.Item[T] {
	metadata, err := meta.Accessor(raw)
	if err != nil {
		return store.Item[T]{Err: problems.About(d.topic, err)}
	}
	item := store.Item[T]{
		Name: store.Name{Namespace: metadata.GetNamespace(), Name: metadata.GetName()},
		UID:  metadata.GetUID(),
		Gone: isDeleted,
	}
	if d.excludes(metadata, isDeleted) {
		item.Gone = true
		return item
	}
	item.Object, err = d.convert(raw)
	if err != nil {
		item.Err = problems.About(d.topic+" "+item.String(), problems.Keep(err))
		return item
	}
	item.Decoded = true
	item.Bytes = int32(min(weigh.Of(item.Object)+entryBytes, math.MaxInt32)) //nolint:gosec // it fits
	return item
}

// excludes reports whether an object fails to match the label selector.
func (d *decoder[T]) excludes(obj metav1.Object, isDeleted bool) bool {
	// A loop passes on an object that does not match only as a deletion.
	isKnownToMatch := d.isPreselected && !isDeleted
	if isKnownToMatch || d.selector.Empty() {
		return false
	}
	return !d.selector.Matches(labels.Set(obj.GetLabels()))
}

// convert returns what the View is to hold for raw.
func (d *decoder[T]) convert(raw runtime.Object) (T, error) {
	if d.transform != nil {
		return d.callTransform(raw)
	}
	obj, ok := raw.(T)
	if !ok {
		return obj, fmt.Errorf("got a %T, but the View holds %v; set FeedOptions.Transform", raw, reflect.TypeFor[T]())
	}
	return obj, nil
}

// callTransform calls the user's Transform, and takes a panic or a nil result for an error.
func (d *decoder[T]) callTransform(raw runtime.Object) (obj T, err error) {
	err = panics.Catch(func() (err error) {
		obj, err = d.transform(raw)
		if err == nil && isNil(reflect.ValueOf(obj)) {
			return errors.New("the transform returned nil")
		}
		return err
	})
	return obj, err
}

// isNil reports whether v came from a nil interface or a nil pointer.
func isNil(v reflect.Value) bool {
	if v.Kind() == reflect.Pointer {
		return v.IsNil()
	}
	return !v.IsValid()
}
