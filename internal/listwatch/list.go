package listwatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/revision"
)

// listAndWatch replaces the Sink's objects, and returns a watch that goes on from there.
// Every list is consistent, so none goes back in time, whichever server answers it.
//
// A short list is quickest as one page. A longer one is streamed if it can be, because that
// holds one object at a time, whatever their sizes.
func (l *loop[L, I]) listAndWatch(ctx context.Context) (watch.Interface, error) {
	turn := l.turn()
	if l.opts.HeadOnly || !l.canStream || l.timeouts > 0 { // it may be the stream that had no answer
		return l.pageAndWatch(ctx, turn, false)
	}
	if !l.opts.WatchList && !l.isLong {
		// A fake, which is not Known, would take a watch-list for a plain watch.
		w, err := l.pageAndWatch(ctx, turn, l.member.Address().Known && !l.opts.Small)
		if !errors.Is(err, errLongList) {
			return w, err
		}
		l.isLong = true
		turn.Class = gate.Urgent
	}
	w, err := l.stream(ctx, turn)
	if err == nil || ctx.Err() != nil || !isWatchesAlone(err) {
		return w, err
	}
	l.canStream = !lacksWatchList(err)
	return l.pageAndWatch(ctx, turn, false)
}

func (l *loop[L, I]) pageAndWatch(ctx context.Context, turn gate.Request, onlyIfShort bool) (watch.Interface, error) {
	p := &pages[L, I]{loop: l, turn: turn, onlyIfShort: onlyIfShort}
	if err := p.list(ctx); err != nil {
		return nil, fmt.Errorf("failed to list: %w", err)
	}
	if l.isOneList {
		return watch.NewEmptyWatch(), nil
	}
	w, err := l.watch(ctx, gate.Request{Class: gate.Urgent, Watch: true, Uncounted: true, Pulse: turn.Pulse}, true)
	if apierrors.IsForbidden(err) {
		return nil, l.unwatched(err)
	}
	return w, err
}

// poll keeps the Sink roughly current while the server fails watches but answers lists. It
// gives up unless its turn comes soon, so that the end of an outage finds the loop ready to
// resume. Its error is left out, because the watch's is reported.
func (l *loop[L, I]) poll(ctx context.Context) {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	patience := time.AfterFunc(SlowAfter, cancel)
	defer patience.Stop()
	p := &pages[L, I]{loop: l, turn: l.turn(), admitted: func() { patience.Stop() }}
	if p.list(waiting) != nil { // the whole server is down, so the next few would fail too
		l.pollAt = l.failures + 4
	}
}

// replace gives the Sink a complete list.
func (l *loop[L, I]) replace(items []I, version string, length int64) {
	l.noticeRestore(version)
	if l.opts.Summed != nil {
		summary := Summary{Length: length}
		if l.isReal || l.member.Address().Known {
			summary.Revision = revision.Of(version)
		}
		l.opts.Summed(summary)
	}
	l.version = version
	l.mustList = false
	l.timeouts = 0
	l.badEnds = 0
	l.owesCheck.Store(false)

	// No start waits for the requests that follow.
	l.opts.Failures = 0
	l.opts.Pulse = nil
	l.opts.Queued = nil
	if l.opts.Class == gate.NewKey {
		l.opts.Class = gate.Repair
	}
	l.sink.Replace(items)
}
