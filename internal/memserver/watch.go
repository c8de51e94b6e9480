package memserver

import (
	"context"
	"sort"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// Watch is as a typed client's, but needs the resource version of a list. The watch has
// a goroutine until ctx ends or Stop is called, which waits for it.
func (c Client[T, L]) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	matches, err := c.matcher(opts)
	if err != nil {
		return nil, err
	}
	w := &watcher{conn: c.conn, matches: matches, events: make(chan watch.Event), done: make(chan struct{})}
	w.sent, err = strconv.Atoi(opts.ResourceVersion)
	if err != nil {
		return nil, apierrors.NewBadRequest("a watch needs the resource version of a list")
	}
	err = c.do(ctx, "watch", "", func(t *table) error {
		w.table, w.cuts = t, c.conn.cuts
		return nil
	})
	if err != nil {
		return nil, err
	}
	ctx, w.cancel = context.WithCancel(ctx)
	go w.run(ctx)
	return w, nil
}

type watcher struct {
	conn    *Conn
	table   *table
	matches func(Object) bool
	cuts    int  // of the connection, when the watch began
	sent    int  // the revision that it has reached
	isIdle  bool // it has no event to pass on

	events chan watch.Event
	cancel context.CancelFunc
	done   chan struct{}
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.events }

func (w *watcher) Stop() {
	w.cancel()
	<-w.done
}

func (w *watcher) run(ctx context.Context) {
	defer close(w.done)
	defer close(w.events)
	for {
		event, ok := w.next(ctx)
		if !ok {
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

// next blocks until there is an event. It reports false if the watch has ended.
func (w *watcher) next(ctx context.Context) (event watch.Event, ok bool) {
	s := w.conn.server
	s.mu.Lock()
	defer s.mu.Unlock()
	err := w.table.changed.Await(ctx, &s.mu, func() bool {
		switch {
		case w.cuts != w.conn.cuts:
			return true
		case w.conn.lagging:
			return false
		case w.sent < s.oldest:
			event = watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("too old resource version").ErrStatus}
			return true
		}
		event = w.advance()
		w.isIdle = event.Type == ""
		return event.Type != ""
	})
	return event, err == nil && event.Type != ""
}

// progress returns the version for a bookmark, unless the watch is from the future or has an
// event on its way.
func (w *watcher) progress() (version string, ok bool) {
	s := w.conn.server
	s.mu.Lock()
	defer s.mu.Unlock()
	return strconv.Itoa(s.revision), w.isIdle && w.sent <= s.revision && !w.table.hasChangedSince(w.sent)
}

// advance returns the next change that the selectors let through, if there is one.
func (w *watcher) advance() watch.Event {
	history := w.table.history
	for _, c := range history[sort.Search(len(history), func(i int) bool { return history[i].revision > w.sent }):] {
		w.sent = c.revision
		switch was, is := w.matches(c.before), w.matches(c.after); {
		case was && is:
			return watch.Event{Type: watch.Modified, Object: clone(c.after)}
		case is:
			return watch.Event{Type: watch.Added, Object: clone(c.after)}
		case was:
			last := clone(c.before)
			last.SetResourceVersion(strconv.Itoa(c.revision))
			return watch.Event{Type: watch.Deleted, Object: last}
		}
	}
	w.sent = max(w.sent, w.conn.server.revision) // a watch from the future waits for it, in silence
	return watch.Event{}
}
