package informerset

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/panics"
)

// FeedOptions say which objects a View holds, and as what type. Only T is
// required.
type FeedOptions[T metav1.Object] struct {
	// LabelSelector is in kubectl's syntax. An object that stops matching is
	// Deleted, because that is all that the API server says of it.
	LabelSelector string

	// FieldSelector is in kubectl's syntax. Feeds on your own informers refuse
	// it; set it on the informer instead.
	FieldSelector string

	// Transform turns what the client returns into what the View holds. It
	// must not change an object that came from your own informer. An error
	// marks the key Degraded, and the View keeps the object's last good
	// version; with none, Get and ListAll fail. The default requires the
	// client's objects to be of type T.
	Transform func(runtime.Object) (T, error)

	// Optional lets keys start without this kind. It syncs by itself, and its
	// failure marks a key Degraded instead of Failed. A kind that is declared
	// while a key runs is always optional for that run.
	Optional bool

	// WatchList streams the first list through the watch, if client-go's
	// WatchListClient gate is on. That skips the client's rate limit and
	// cannot be stale, but is slower right after a write, and hangs on fake
	// clients. Your own informers ignore it.
	WatchList bool
}

// A Feed fills a View. Get one from Reflector, ClusterWide, FromFactory or
// FromInformer.
type Feed[K comparable, T metav1.Object] struct {
	opts   FeedOptions[T]
	origin *factoryID // set for a user's informers, like pick
	pick   func(Factory) sharedInformer
	mode   string
	err    error
	// newFiller is called once for each View.
	newFiller func() filler[K, T]
}

// A filler feeds one View's streams.
type filler[K comparable, T metav1.Object] interface {
	// Fill runs on a goroutine of the stream's, and may block until the
	// stream's context ends. After an error it is called again.
	Fill(s *stream[K, T]) error
	// Release is called once the stream's goroutines have all returned.
	Release(s *stream[K, T])
}

// feedID is equal for feeds that can share a watch.
type feedID struct {
	resource, mode, labels, fields string
	origin                         *factoryID
}

func (f Feed[K, T]) parse(resource string) (feedID, decoder[T], error) {
	labelSelector, labelErr := labels.Parse(f.opts.LabelSelector)
	fieldSelector, fieldErr := fields.ParseSelector(f.opts.FieldSelector)
	err := f.err
	switch {
	case err != nil:
	case resource == "":
		err = errors.New("the resource name is empty")
	case f.newFiller == nil:
		err = errors.New("the Feed is the zero value")
	case labelErr != nil:
		err = fmt.Errorf("invalid label selector %q: %w", f.opts.LabelSelector, labelErr)
	case fieldErr != nil:
		err = fmt.Errorf("invalid field selector %q: %w", f.opts.FieldSelector, fieldErr)
	case f.origin != nil && !fieldSelector.Empty():
		err = errors.New("FieldSelector cannot be applied to your own informer; set it there")
	}
	if err != nil {
		return feedID{}, decoder[T]{}, err
	}
	id := feedID{resource, f.mode, labelSelector.String(), fieldSelector.String(), f.origin}
	return id, decoder[T]{labelSelector, f.opts.Transform}, nil
}

func (o FeedOptions[T]) request() listwatch.Options {
	return listwatch.Options{LabelSelector: o.LabelSelector, FieldSelector: o.FieldSelector, WatchList: o.WatchList}
}

type objectID struct{ namespace, name string }

func (id objectID) String() string {
	if id.namespace == "" {
		return id.name
	}
	return id.namespace + "/" + id.name
}

// An item is the news about one object.
type item[T metav1.Object] struct {
	id      objectID
	uid     types.UID
	obj     T
	decoded bool  // obj is set
	err     error // why not, if it should have been
	gone    bool
}

type decoder[T metav1.Object] struct {
	selector  labels.Selector
	transform func(runtime.Object) (T, error)
}

// decode also applies the label selector, which fake watches and a user's
// informers do not.
func (d decoder[T]) decode(raw runtime.Object, deleted bool) item[T] {
	m, err := meta.Accessor(raw)
	if err != nil {
		return item[T]{err: err}
	}
	it := item[T]{id: objectID{m.GetNamespace(), m.GetName()}, uid: m.GetUID(), gone: deleted}
	if !d.selector.Empty() && !d.selector.Matches(labels.Set(m.GetLabels())) {
		it.gone = true
		return it
	}
	if d.transform != nil {
		it.obj, it.err = d.callTransform(raw)
		it.decoded = it.err == nil
	} else if it.obj, it.decoded = raw.(T); !it.decoded {
		it.err = fmt.Errorf("got a %T, but the View holds %v; set FeedOptions.Transform", raw, reflect.TypeFor[T]())
	}
	return it
}

func (d decoder[T]) callTransform(raw runtime.Object) (obj T, err error) {
	err = panics.Catch(func() (err error) {
		if obj, err = d.transform(raw); err != nil {
			return err
		}
		if v := reflect.ValueOf(obj); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
			return errors.New("the transform returned nil")
		}
		return nil
	})
	return obj, err
}

func (d decoder[T]) decodeAll(raws []runtime.Object) []item[T] {
	items := make([]item[T], len(raws))
	for i, raw := range raws {
		items[i] = d.decode(raw, false)
	}
	return items
}

// unchanged reports whether a new list brought the version that is held.
func unchanged[T metav1.Object](held T, it item[T]) bool {
	version := held.GetResourceVersion()
	return it.decoded && version != "" && version == it.obj.GetResourceVersion() && held.GetUID() == it.obj.GetUID()
}

// replaced reports whether it is another object than held, under its name.
func replaced[T metav1.Object](held T, it item[T]) bool {
	uid := held.GetUID()
	return uid != "" && it.uid != "" && uid != it.uid
}

// missingFrom returns the known objects that a new list lacks.
func missingFrom[T metav1.Object](items []item[T], known ...iter.Seq[objectID]) []objectID {
	missing := map[objectID]struct{}{}
	for _, ids := range known {
		for id := range ids {
			missing[id] = struct{}{}
		}
	}
	for _, it := range items {
		delete(missing, it.id)
	}
	return slices.Collect(maps.Keys(missing))
}
