package informerset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/watchdog"
)

// FeedOptions say which objects a View holds, and as what type T. Every field is optional.
type FeedOptions[T metav1.Object] struct {
	// LabelSelector is in kubectl's syntax. Handlers receive Deleted for an object that stops
	// matching, because that is all that the API server says of it.
	LabelSelector string

	// FieldSelector is in kubectl's syntax. Watch refuses it for a Feed on your own informer or
	// function. Set it there instead.
	FieldSelector string

	// Transform turns what the client returns into what the View holds. Without it, the client's
	// objects must be of type T.
	//
	// It must not change an object that came from your own informer. The View walks its result to
	// estimate the memory, so that must not point to anything that changes or is shared. After a
	// relist, handlers receive an object only if the new result is not deeply equal to the last.
	//
	// An error marks the key Degraded, and the View keeps the object's last good version. If there
	// is none, Get and ListAll fail.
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

// A Feed says how a View is filled. Get one from [Reflector], [ClusterWide], [FromFactory],
// [FromInformer] or [FromFunc], and pass it to [Watch], which reports any mistake in its arguments.
type Feed[K comparable, T metav1.Object] struct {
	opts    FeedOptions[T]
	mode    string                       // names the sort of feed
	origin  *feedOrigin                  // set for a user's informers and functions
	pick    func(Factory) sharedInformer // set for a user's informers
	clients *clientFunc                  // set for Reflector and ClusterWide
	only    func(K) bool                 // nil for all keys
	err     error                        // what was wrong with the arguments
	// newFeeder is called once for each View.
	newFeeder func(*View[K, T]) feeder[K, T]
}

// A feedOrigin identifies a user's Factories or function. It is compared by address, so it must not
// be empty.
type feedOrigin struct{ _ byte }

// requireArguments returns the error for a Feed whose arguments were not all given.
func requireArguments(areGiven bool) error {
	if !areGiven {
		return errNilArgument
	}
	return nil
}

// Only returns a Feed for just the keys that keep accepts. In the others the kind
// is not watched: reads give ErrNotWatched, and ListAll leaves them out. keep must
// be pure, because it runs under a lock.
func (f Feed[K, T]) Only(keep func(K) bool) Feed[K, T] {
	earlier := f.only
	f.err = cmp.Or(f.err, requireArguments(keep != nil))
	f.only = keep
	if earlier != nil {
		f.only = func(key K) bool { return keep(key) && earlier(key) }
	}
	return f
}

// A feeder fills the streams of one View. It has fill if each key has a watch of its own, and the
// other fields if all keys share one.
type feeder[K comparable, T metav1.Object] struct {
	// fill runs on a goroutine of one stream's, and may block until ctx ends. It is
	// called again after an error.
	fill func(ctx context.Context, to sink[K, T]) error

	// attach adds a stream to the shared watch, under the Set's lock.
	attach func(sink[K, T])
	// detach takes a stopped stream out again. For the last one, it blocks until the watch has ended.
	detach func(sink[K, T])
	// pulse records the progress of the lists that many keys wait for.
	pulse *watchdog.Pulse
}

// perKey returns the Feed.newFeeder of a feed that calls fill for each key.
func perKey[K comparable, T metav1.Object](
	fill func(context.Context, sink[K, T]) error,
) func(*View[K, T]) feeder[K, T] {
	return func(*View[K, T]) feeder[K, T] { return feeder[K, T]{fill: fill} }
}

// A feedID must be equal for two feeds to share a watch. View.findEquivalent has the other conditions.
type feedID struct {
	resource, mode, labels, fields string
	origin                         *feedOrigin
}

// parse checks f, and returns its ID and its decoder.
func (f Feed[K, T]) parse(resource string) (feedID, decoder[T], error) {
	labelSelector, labelErr := labels.Parse(f.opts.LabelSelector)
	fieldSelector, fieldErr := fields.ParseSelector(f.opts.FieldSelector)
	var err error
	switch {
	case f.err != nil:
		err = f.err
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
	id := feedID{
		resource: resource,
		mode:     f.mode,
		labels:   labelSelector.String(),
		fields:   fieldSelector.String(),
		origin:   f.origin,
	}
	return id, decoder[T]{selector: labelSelector, isPreselected: f.origin == nil, transform: f.opts.Transform}, nil
}

// loopOptions returns the options that the loops of all keys have in common.
func (o FeedOptions[T]) loopOptions() listwatch.Options {
	return listwatch.Options{
		LabelSelector: o.LabelSelector,
		FieldSelector: o.FieldSelector,
		WatchList:     o.WatchList,
		PageSize:      &atomic.Int32{},
	}
}
