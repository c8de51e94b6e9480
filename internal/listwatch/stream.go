package listwatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"github.com/tenure/tenure/internal/gate"
)

// A server that does not know watch-list may take it for a plain watch, and then
// never marks the end of the list.
const watchListSilence = 10 * time.Second

var errNoWatchList = errors.New("the server does not stream lists")

func lacksWatchList(err error) bool {
	return errors.Is(err, errNoWatchList) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// stream makes a watch-list, gives the Sink the list, and returns the rest as a watch.
func (l *loop[L, I]) stream(ctx context.Context, turn gate.Request) (rest watch.Interface, err error) {
	callIfSet(l.opts.Listing)
	opts := l.watchOptions("")
	opts.SendInitialEvents = ptr.To(true)
	opts.ResourceVersionMatch = metav1.ResourceVersionMatchNotOlderThan
	turn.Watch = true

	var (
		w    watch.Interface
		list streamed[I]
	)
	defer func() {
		if rest == nil && w != nil {
			w.Stop()
		}
	}()
	err = l.request(ctx, turn, func(ctx context.Context, r *request) (err error) {
		w, err = l.open(ctx, r, opts)
		if err != nil {
			return err
		}
		return l.receive(ctx, r, w, &list)
	})
	if err != nil {
		return nil, fmt.Errorf("failed to watch: %w", err)
	}
	l.replace(list.current(), list.version, 0)
	return w, nil
}

// receive reads a watch-list up to the bookmark that ends its list.
func (l *loop[L, I]) receive(ctx context.Context, r *request, w watch.Interface, list *streamed[I]) error {
	listing, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(watchListSilence, cancel)
	defer silence.Stop()
	events, release := readerOf(listing, ctx, func(error) {}, w) // pages may follow in the same attempt
	defer release()
	for {
		events.Await()
		event, isOpen := events.Next()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case listing.Err() != nil:
			return errNoWatchList
		case !isOpen:
			return errClosedEarly
		}
		obj, err := objectOf(event)
		if err != nil {
			return err
		}
		name := types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
		switch event.Type {
		case watch.Added:
			list.add(name, l.sink.Keep(event.Object))
			silence.Reset(watchListSilence)
			r.progress()
		case watch.Modified:
			list.outdate(name)
			list.add(name, l.sink.Keep(event.Object))
		case watch.Deleted:
			list.outdate(name)
		case watch.Bookmark:
			if obj.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true" {
				list.version = obj.GetResourceVersion()
				return nil
			}
		}
	}
}

// A streamed is the list that a watch-list has brought so far. Changes before its end are
// rare, so it keeps no map of all names, which would add to the peak of a relist.
type streamed[I any] struct {
	items    []I
	names    []types.NamespacedName
	outdated map[types.NamespacedName]int // the items of that name before this index
	version  string
}

func (s *streamed[I]) add(name types.NamespacedName, item I) {
	s.items = append(s.items, item)
	s.names = append(s.names, name)
}

func (s *streamed[I]) outdate(name types.NamespacedName) {
	if s.outdated == nil {
		s.outdated = map[types.NamespacedName]int{}
	}
	s.outdated[name] = len(s.items)
}

func (s *streamed[I]) current() []I {
	current := s.items[:0]
	for i, item := range s.items {
		if i >= s.outdated[s.names[i]] {
			current = append(current, item)
		}
	}
	return current
}
