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

// watchListIdleTimeout is how long a watch-list may go without an object before the loop gives it
// up. A server that does not know watch-list may take it for a plain watch, and then never marks
// the end of the list.
const watchListIdleTimeout = 10 * time.Second

var errNoWatchList = errors.New("the server does not stream lists")

// lacksWatchList reports whether err shows that the server cannot stream lists at all.
func lacksWatchList(err error) bool {
	return errors.Is(err, errNoWatchList) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// watchList streams a list through a watch, gives the Sink that list, and returns the rest of the
// watch.
func (l *loop[L, I]) watchList(ctx context.Context, priority gate.Request) (rest watch.Interface, err error) {
	callIfSet(l.opts.Listing)
	opts := l.watchOptions("")
	opts.SendInitialEvents = ptr.To(true)
	opts.ResourceVersionMatch = metav1.ResourceVersionMatchNotOlderThan
	priority.Watch = true

	var (
		w    watch.Interface
		list streamedList[I]
	)
	defer func() {
		if rest == nil && w != nil {
			w.Stop()
		}
	}()
	err = l.request(ctx, priority, func(ctx context.Context, r *request) (err error) {
		w, err = l.open(ctx, r, opts)
		if err != nil {
			return err
		}
		return l.readList(ctx, r, w, &list)
	})
	if err != nil {
		return nil, fmt.Errorf("failed to watch: %w", err)
	}
	l.replace(list.current(), list.version, 0)
	return w, nil
}

// readList reads a watch-list up to the bookmark that ends its list.
func (l *loop[L, I]) readList(ctx context.Context, r *request, w watch.Interface, list *streamedList[I]) error {
	listing, cancel := context.WithCancel(ctx)
	defer cancel()
	idle := time.AfterFunc(watchListIdleTimeout, cancel)
	defer idle.Stop()
	// The idle timeout must not cancel the attempt, because pages may follow in it.
	events, release := readerOf(listing, ctx, func(error) {}, w)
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
		if event.Type == watch.Added {
			idle.Reset(watchListIdleTimeout)
			r.restartTimers()
		}
		switch l.eventType(event) {
		case watch.Added:
			list.add(name, l.sink.Keep(event.Object))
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

// A streamedList is the list that a watch-list has brought so far. Changes before its end are
// rare, so it keeps no map of all names, which would add to the peak of a relist.
type streamedList[I any] struct {
	items    []I
	names    []types.NamespacedName
	outdated map[types.NamespacedName]int // the items of each name are outdated before this index
	version  string
}

func (s *streamedList[I]) add(name types.NamespacedName, item I) {
	s.items = append(s.items, item)
	s.names = append(s.names, name)
}

// outdate marks all items so far that have the given name as replaced or deleted.
func (s *streamedList[I]) outdate(name types.NamespacedName) {
	if s.outdated == nil {
		s.outdated = map[types.NamespacedName]int{}
	}
	s.outdated[name] = len(s.items)
}

// current returns the items that are not outdated. It reuses the memory of s.
func (s *streamedList[I]) current() []I {
	current := s.items[:0]
	for i, item := range s.items {
		if i >= s.outdated[s.names[i]] {
			current = append(current, item)
		}
	}
	return current
}
