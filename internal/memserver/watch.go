package memserver

import (
	"context"
	"sort"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
)

// Watch is as a typed client's, but needs the resource version of a list, unless it is a watch-list and
// the Conn has those enabled. The watch has a goroutine until ctx ends or Stop is called, which waits for it.
func (c Client[T, L]) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	matches, err := c.matcher(opts)
	if err != nil {
		return nil, err
	}
	isWatchList := ptr.Deref(opts.SendInitialEvents, false) && c.conn.servesWatchLists()
	version, err := strconv.Atoi(opts.ResourceVersion)
	if err != nil && !isWatchList {
		return nil, apierrors.NewBadRequest("a watch needs the resource version of a list")
	}

	w := &watcher{
		conn:      c.conn,
		namespace: c.namespace,
		matches:   matches,
		newObject: func() Object { return newOf[T]() },
		reached:   version,
		events:    make(chan watch.Event),
		done:      make(chan struct{}),
	}
	err = c.do(ctx, "watch", "", func(t *table) error {
		w.table = t
		c.conn.watchers[w] = true
		if isWatchList {
			w.queueInitialEvents()
		}
		return nil
	})
	if err != nil {
		w.forget() // The context may have ended while the answer was on its way.
		return nil, err
	}
	ctx, w.cancel = context.WithCancel(ctx)
	go w.run(ctx)
	return w, nil
}

func (c *Conn) servesWatchLists() bool {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	return c.hasWatchLists
}

// A watchState says what a Conn's faults have done to a watch.
type watchState int

const (
	following watchState = iota
	inGap                // It sends nothing.
	expired              // It ends with 410 Gone.
	cut                  // It ends without an event.
)

// A watcher is one watch. It sends the changes in its table's history that match its selectors.
type watcher struct {
	conn      *Conn
	table     *table
	namespace string
	matches   func(Object) bool
	newObject func() Object

	// The server's lock guards these fields.
	state     watchState
	initial   []watch.Event // the rest of a watch-list's list
	reached   int           // the revision up to which it has read the history
	allowance int           // how many events it may send although its Conn lags
	isIdle    bool          // it has no event on its way

	events chan watch.Event
	cancel context.CancelFunc
	done   chan struct{}
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.events }

func (w *watcher) Stop() {
	w.cancel()
	<-w.done
	w.forget()
}

// forget takes w out of its Conn's open watches.
func (w *watcher) forget() {
	w.conn.server.mu.Lock()
	defer w.conn.server.mu.Unlock()
	delete(w.conn.watchers, w)
}

// end ends w from the server's side. The server's lock is held, and the caller must wake w.
func (w *watcher) end(state watchState) {
	w.state = state
	delete(w.conn.watchers, w)
}

// queueInitialEvents makes w begin with the present objects, and the bookmark that ends them.
// The server's lock is held.
func (w *watcher) queueInitialEvents() {
	w.reached = w.conn.server.revision
	for _, obj := range w.table.matching(w.matches) {
		w.initial = append(w.initial, watch.Event{Type: watch.Added, Object: clone(obj)})
	}
	end := w.newObject()
	end.SetResourceVersion(strconv.Itoa(w.reached))
	end.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
	w.initial = append(w.initial, watch.Event{Type: watch.Bookmark, Object: end})
}

// run sends events until the watch or ctx ends.
func (w *watcher) run(ctx context.Context) {
	defer close(w.done)
	defer close(w.events)
	for {
		event, isOpen := w.next(ctx)
		if !isOpen {
			return
		}
		select {
		case w.events <- event:
		case <-ctx.Done():
			return
		}
		if event.Type == watch.Error {
			return
		}
	}
}

// next blocks until there is an event. It reports false if the watch or ctx has ended.
func (w *watcher) next(ctx context.Context) (event watch.Event, isOpen bool) {
	s := w.conn.server
	s.mu.Lock()
	defer s.mu.Unlock()
	err := w.table.changed.Await(ctx, &s.mu, func() bool {
		if w.state == cut {
			return true
		}
		event, isOpen = w.poll()
		return isOpen
	})
	return event, isOpen && err == nil
}

// poll returns the event that w may send now, if there is one. The server's lock is held.
func (w *watcher) poll() (watch.Event, bool) {
	switch {
	case w.state == expired:
		return expiry(), true
	case len(w.initial) > 0:
		event := w.initial[0]
		w.initial[0] = watch.Event{} // The client alone decides how long the object lives.
		w.initial = w.initial[1:]
		return event, true
	case w.state == inGap:
		return watch.Event{}, false
	case w.conn.isLagging && w.allowance == 0:
		return watch.Event{}, false
	case w.reached < w.conn.server.oldest:
		w.end(expired)
		return expiry(), true
	}

	event, found := w.advance()
	w.isIdle = !found
	if found {
		w.allowance = max(w.allowance-1, 0)
	} else {
		w.allowance = 0
	}
	return event, found
}

func expiry() watch.Event {
	return watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("too old resource version").ErrStatus}
}

// advance reads the history up to the next change that the selectors let through, if there is one.
// The server's lock is held.
func (w *watcher) advance() (watch.Event, bool) {
	history := w.table.history
	unread := sort.Search(len(history), func(i int) bool { return history[i].revision > w.reached })
	for _, c := range history[unread:] {
		matched, matches := w.matches(c.before), w.matches(c.after)
		if !matched && !matches {
			continue
		}
		w.reached = c.revision
		switch {
		case matched && matches:
			return watch.Event{Type: watch.Modified, Object: clone(c.after)}, true
		case matches:
			return watch.Event{Type: watch.Added, Object: clone(c.after)}, true
		default:
			last := clone(c.before)
			last.SetResourceVersion(strconv.Itoa(c.revision))
			return watch.Event{Type: watch.Deleted, Object: last}, true
		}
	}
	// As on a real server, a watch from a future revision stays silent until the server has reached that.
	w.reached = max(w.reached, w.conn.server.revision)
	return watch.Event{}, false
}

// bookmark returns a bookmark at the server's revision. It reports false if the watch has yet to send
// an event from before that, or is from a future revision.
func (w *watcher) bookmark() (watch.Event, bool) {
	s := w.conn.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if !w.isIdle || w.reached > s.revision || w.table.hasChangedSince(w.reached) {
		return watch.Event{}, false
	}
	obj := w.newObject()
	obj.SetResourceVersion(strconv.Itoa(s.revision))
	return watch.Event{Type: watch.Bookmark, Object: obj}, true
}
