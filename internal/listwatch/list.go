package listwatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/pager"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/weigh"
)

// A page is read and decoded whole, and an object can have over a megabyte. So the first
// page is short, and each later one is sized by the objects of the last.
const (
	firstPage   = 24
	longestPage = 500
	pageGrowth  = 8
	pageBytes   = 4 << 20
)

var errLongList = errors.New("the list has more than one page")

// listAndWatch replaces the Sink's objects, and returns a watch that goes on from there.
// Every list is consistent, so none goes back in time, whichever server answers it.
//
// A short list is quickest as one page. A longer one is streamed if it can be, because that
// holds one object at a time, whatever their sizes.
func (l *loop[L, I]) listAndWatch(ctx context.Context) (watch.Interface, error) {
	turn := l.turn()
	if !l.canStream || l.timeouts > 0 { // it may be the stream that had no answer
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
	if err := l.list(ctx, turn, onlyIfShort, l.request); err != nil {
		return nil, fmt.Errorf("failed to list: %w", err)
	}
	return l.watch(ctx, gate.Request{Class: gate.Urgent, Watch: true, Uncounted: true, Pulse: turn.Pulse}, true)
}

// poll keeps the Sink roughly current while the server fails watches but answers lists. It
// gives up unless its turn comes soon, so that the end of an outage finds the loop ready to
// resume. Its error is left out, because the watch's is reported.
func (l *loop[L, I]) poll(ctx context.Context) {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	patience := time.AfterFunc(SlowAfter, cancel)
	defer patience.Stop()
	err := l.list(waiting, l.turn(), false, func(ctx context.Context, turn gate.Request, send sender) error {
		return l.request(ctx, turn, func(ctx context.Context, r *request) error {
			patience.Stop()
			return send(ctx, r)
		})
	})
	if err != nil { // the whole server is down, so the next few would fail too
		l.pollAt = l.failures + 4
	}
}

// list reads pages. With onlyIfShort, it returns errLongList instead of asking for a second.
func (l *loop[L, I]) list(ctx context.Context, turn gate.Request, onlyIfShort bool, through func(context.Context, gate.Request, sender) error) error {
	callIfSet(l.opts.Listing)
	var (
		items   []I
		version string
		limit   = firstPage // of the next page
	)
	// The pager follows continue tokens, and asks for the whole list if one expires. It
	// gets no objects, which it would hold as they came.
	pages := pager.New(func(_ context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		var page L
		err := through(ctx, turn, func(ctx context.Context, _ *request) (err error) {
			switch {
			case opts.Continue != "":
				opts.Limit = int64(limit)
			case opts.Limit > 0:
				opts.Limit = l.firstPage(onlyIfShort)
			}
			page, err = l.client.List(ctx, l.narrow(opts))
			return err
		})
		if err != nil {
			return nil, err
		}
		turn.Class = gate.Urgent

		about, err := meta.ListAccessor(page)
		switch {
		case err != nil:
			return nil, err
		case isTable(page):
			return nil, errTable
		case onlyIfShort && about.GetContinue() != "":
			return nil, errLongList
		case opts.Continue == "":
			items = nil
			version = about.GetResourceVersion()
		}
		next := &metav1.List{ListMeta: metav1.ListMeta{Continue: about.GetContinue()}}
		count, bytes := 0, 1
		err = meta.EachListItemWithAlloc(page, func(obj runtime.Object) error {
			if next.Continue != "" {
				count++
				bytes += weigh.Of(obj)
			}
			items = append(items, l.sink.Keep(obj))
			return nil
		})
		if count > 0 { // a page can be empty, and still have a successor
			limit = max(min(count*pageBytes/bytes, count*pageGrowth, longestPage), 1)
		}
		if count > 0 && opts.Continue == "" && l.opts.PageSize != nil {
			l.opts.PageSize.Store(int32(limit)) //nolint:gosec // at most longestPage
		}
		return next, err
	})
	if _, _, err := pages.List(ctx, metav1.ListOptions{}); err != nil {
		return err
	}
	l.replace(items, version)
	return nil
}

// firstPage learns from the kind's other lists if each page costs a token of a rate limit.
// Otherwise a start would take twice as long where most namespaces have a few objects more.
func (l *loop[L, I]) firstPage(canStream bool) int64 {
	switch {
	case l.opts.Small:
		return longestPage
	case !canStream && l.opts.PageSize != nil && l.member.Address().Limiter != nil:
		return max(int64(l.opts.PageSize.Load()), firstPage)
	}
	return firstPage
}

// replace gives the Sink a complete list.
func (l *loop[L, I]) replace(items []I, version string) {
	l.noticeRestore(version)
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
