package listwatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/gate"
)

// listAndWatch replaces the Sink's objects, and returns a watch that goes on from there.
// Every list is consistent, so none goes back in time, whichever server answers it.
//
// A short list is quickest as one page. A longer one is streamed if it can be, because that
// holds one object at a time, whatever their sizes.
func (l *loop[L, I]) listAndWatch(ctx context.Context) (watch.Interface, error) {
	priority := l.priority()
	// After a timeout the loop reads pages, because it may be the watch-list that had no answer.
	if l.opts.HeadOnly || !l.canStream || l.timeouts > 0 {
		return l.pageAndWatch(ctx, &pages[L, I]{loop: l, priority: priority})
	}
	if !l.opts.WatchList && !l.isLong {
		onlyIfShort := l.streamsLongLists() && !l.opts.Small
		w, err := l.pageAndWatch(ctx, &pages[L, I]{loop: l, priority: priority, onlyIfShort: onlyIfShort})
		if !errors.Is(err, errLongList) {
			return w, err
		}
		l.isLong = true
		// The watch-list goes on with work that the gate has admitted already.
		priority.Class = gate.Urgent
	}
	w, err := l.watchList(ctx, priority)
	if err == nil || ctx.Err() != nil || !mayAffectOnlyWatches(err) {
		return w, err
	}
	l.canStream = !lacksWatchList(err)
	return l.pageAndWatch(ctx, &pages[L, I]{loop: l, priority: priority})
}

// pageAndWatch gives the Sink the list that p reads, and then opens a plain watch.
func (l *loop[L, I]) pageAndWatch(ctx context.Context, p *pages[L, I]) (watch.Interface, error) {
	if err := p.list(ctx); err != nil {
		return nil, fmt.Errorf("failed to list: %w", err)
	}
	if l.isOneList {
		return watch.NewEmptyWatch(), nil
	}
	priority := gate.Request{Class: gate.Urgent, Watch: true, Uncounted: true, Pulse: p.priority.Pulse}
	w, err := l.watch(ctx, priority, true)
	if apierrors.IsForbidden(err) {
		return nil, l.unwatched(err)
	}
	return w, err
}

// poll lists once, to keep the Sink roughly current while the server fails watches but answers
// lists. It gives up unless the gate admits it soon, so that the end of an outage finds the loop
// ready to resume. It returns no error, because the watch's is the one to report.
func (l *loop[L, I]) poll(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	giveUp := time.AfterFunc(SlowAfter, cancel)
	defer giveUp.Stop()
	p := &pages[L, I]{loop: l, priority: l.priority(), admitted: func() { giveUp.Stop() }}
	if err := p.list(ctx); err != nil {
		// The whole server seems to be down, so the next few lists would fail too.
		l.pollAt = l.failures + 4
	}
}

// listPage makes one list request. If a HeadOnly list fails for a reason that may lie in its one
// object, the loop asks for a list that is sure to be empty, and does so until that fails too.
func (l *loop[L, I]) listPage(ctx context.Context, opts metav1.ListOptions) (L, error) {
	opts = l.withSelectors(opts)
	if !l.skipsObjects.Load() {
		page, err := l.client.List(ctx, opts)
		if err == nil || !l.opts.HeadOnly {
			return page, err
		}
		if ctx.Err() != nil || IsOutage(err) || isRefusal(err) {
			return page, err
		}
	}
	// No namespace can have this name.
	opts.FieldSelector = "metadata.namespace=-"
	page, err := l.client.List(ctx, opts)
	l.skipsObjects.Store(err == nil)
	return page, err
}

// replace gives the Sink a complete list, and makes its version the one to watch from.
func (l *loop[L, I]) replace(items []I, version string, length int64) {
	l.noticeRestore(version)
	if l.opts.Summarized != nil {
		l.opts.Summarized(Summary{Revision: l.summaryRevision(version), Length: length})
	}
	l.version = version
	l.mustList = false
	l.timeouts = 0
	l.badEnds = 0
	l.needsCheck.Store(false)

	// No start waits for the requests that follow.
	l.opts.Failures = 0
	l.opts.Pulse = nil
	l.opts.Queued = nil
	if l.opts.Class == gate.NewKey {
		l.opts.Class = gate.Repair
	}
	l.sink.Replace(items)
}
