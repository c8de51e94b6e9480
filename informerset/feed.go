package informerset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/watchdog"
	"github.com/tenure/tenure/internal/weigh"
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
	// must not change an object that came from your own informer. Its result is
	// weighed, so it must not point to anything that changes or is shared. An error
	// marks the key Degraded, and the View keeps the object's last good
	// version; with none, Get and ListAll fail. After a relist, handlers
	// receive an object whose new result is not deeply equal to the last. The
	// default requires the client's objects to be of type T.
	Transform func(runtime.Object) (T, error)

	// Optional lets keys start without this kind. It syncs by itself, and its
	// failure marks a key Degraded instead of Failed. A kind that is declared
	// while a key runs is always optional for that run. Its objects still count
	// towards Options.MaxBytesPerKey, which fails the whole key.
	Optional bool

	// WatchList streams every list through the watch, if client-go's
	// WatchListClient gate is on. That skips the client's rate limit. By default,
	// only lists of more than 24 objects are streamed. A server that lacks it gets
	// a plain list, and so does a fake client, after ten seconds. Your own
	// informers ignore it.
	WatchList bool
}

// A Feed fills a View. Get one from Reflector, ClusterWide, FromFactory,
// FromInformer or FromFunc.
type Feed[K comparable, T metav1.Object] struct {
	opts    FeedOptions[T]
	origin  *factoryID // set for a user's informers and functions
	pick    func(Factory) sharedInformer
	only    func(K) bool
	mode    string
	clients *clients // set for Reflector and ClusterWide
	err     error
	// newFeeder is called once for each View.
	newFeeder func(*View[K, T]) feeder[K, T]
}

// Only returns a Feed for just the keys that keep accepts. In the others the kind
// is not watched: reads give ErrNotWatched, and ListAll leaves them out. keep must
// be pure, because it runs under a lock.
func (f Feed[K, T]) Only(keep func(K) bool) Feed[K, T] {
	earlier := f.only
	f.err = cmp.Or(f.err, required(keep != nil))
	f.only = func(key K) bool { return keep(key) && (earlier == nil || earlier(key)) }
	return f
}

// A feeder has either fill, or attach and detach.
type feeder[K comparable, T metav1.Object] struct {
	// fill runs on a goroutine of one stream's, and may block until ctx ends. It is
	// called again after an error.
	fill func(ctx context.Context, to sink[K, T]) error
	// attach adds a stream to a feed that all share, under the Set's lock.
	attach, detach func(sink[K, T])
	// pulse records the progress of that feed's first list.
	pulse *watchdog.Pulse
}

func each[K comparable, T metav1.Object](fill func(context.Context, sink[K, T]) error) func(*View[K, T]) feeder[K, T] {
	return func(*View[K, T]) feeder[K, T] { return feeder[K, T]{fill: fill} }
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
	case f.newFeeder == nil:
		err = errors.New("the Feed is the zero value")
	case labelErr != nil:
		err = fmt.Errorf("invalid label selector %q: %w", f.opts.LabelSelector, labelErr)
	case fieldErr != nil:
		err = fmt.Errorf("invalid field selector %q: %w", f.opts.FieldSelector, fieldErr)
	case f.origin != nil && !fieldSelector.Empty():
		err = errors.New("FieldSelector cannot be applied to your own informer or function; set it there")
	}
	if err != nil {
		return feedID{}, decoder[T]{}, err
	}
	id := feedID{resource, f.mode, labelSelector.String(), fieldSelector.String(), f.origin}
	return id, decoder[T]{selector: labelSelector, transform: f.opts.Transform}, nil
}

func (o FeedOptions[T]) request() listwatch.Options {
	return listwatch.Options{LabelSelector: o.LabelSelector, FieldSelector: o.FieldSelector, WatchList: o.WatchList, PageSize: &atomic.Int32{}}
}

// entryBytes is about what an object's place in a store takes.
const entryBytes = 64

type decoder[T metav1.Object] struct {
	topic     string // the View's name in status and errors
	selector  labels.Selector
	transform func(runtime.Object) (T, error)
}

// decode also applies the label selector, which fake watches and a user's
// informers do not.
func (d *decoder[T]) decode(raw runtime.Object, deleted bool) store.Item[T] {
	m, err := meta.Accessor(raw)
	if err != nil {
		return store.Item[T]{Err: problems.About(d.topic, err)}
	}
	it := store.Item[T]{Name: store.Name{Namespace: m.GetNamespace(), Name: m.GetName()}, UID: m.GetUID(), Gone: deleted}
	if !d.selector.Empty() && !d.selector.Matches(labels.Set(m.GetLabels())) {
		it.Gone = true
		return it
	}
	if d.transform != nil {
		it.Object, err = d.callTransform(raw)
	} else if obj, ok := raw.(T); ok {
		it.Object = obj
	} else {
		err = fmt.Errorf("got a %T, but the View holds %v; set FeedOptions.Transform", raw, reflect.TypeFor[T]())
	}
	it.Decoded = err == nil
	if err != nil {
		it.Err = problems.About(d.topic+" "+it.String(), problems.Keep(err))
		return it
	}
	it.Bytes = int32(min(weigh.Of(it.Object)+entryBytes, math.MaxInt32)) //nolint:gosec // it fits
	return it
}

func (d *decoder[T]) callTransform(raw runtime.Object) (obj T, err error) {
	err = panics.Catch(func() (err error) {
		obj, err = d.transform(raw)
		if err != nil {
			return err
		}
		if v := reflect.ValueOf(obj); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
			return errors.New("the transform returned nil")
		}
		return nil
	})
	return obj, err
}
