package listwatch

import (
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/revision"
)

// Users test their programs with client-go's fake clients, which have no server behind them. This
// file says all that differs for such a client.
//
//   - It has no RESTClient and fires no trace. So its gate.Address is not Known, and hasServer stays
//     false.
//   - Its watch ignores the label selector. See selects.
//   - It takes a watch-list for a plain watch. See streamsLongLists.
//   - Its resource versions are missing, or are whatever a test has made up. See summaryRevision
//     and listedRevision. Whoever receives a revision takes zero for unknown.
//   - Its watch cannot resume, and misses what happened before it opened. So after a list without a
//     version, connect lists again instead of resuming, and follow lets the watch run for ever. And
//     the Sink is told Watching before the watch is open only if there is a server, in
//     pendingWatch.connected and in unwatched.

// filterFor returns the selector that a loop applies itself, or nil for none. A selector that does
// not parse is left for the server to refuse.
func filterFor(opts Options) labels.Selector {
	if opts.LabelSelector == "" {
		return nil
	}
	selector, err := labels.Parse(opts.LabelSelector)
	if err != nil {
		return nil
	}
	return selector
}

// selects reports whether obj matches the label selector. The loop asks that for every client, so
// that no Sink has to. An object without metadata counts as selected, and is left for the Sink to
// report.
func (l *loop[L, I]) selects(obj runtime.Object) bool {
	if l.filter == nil {
		return true
	}
	metadata, err := meta.Accessor(obj)
	return err != nil || l.filter.Matches(labels.Set(metadata.GetLabels()))
}

// eventType returns the type of an event as a server would have sent it. An object that does not
// match the label selector is Deleted, because the Sink may hold a version that did.
func (l *loop[L, I]) eventType(event watch.Event) watch.EventType {
	isPut := event.Type == watch.Added || event.Type == watch.Modified
	if isPut && !l.selects(event.Object) {
		return watch.Deleted
	}
	return event.Type
}

// streamsLongLists reports whether a long list may be streamed without Options.WatchList. A fake
// never marks the end of a watch-list, which costs watchListIdleTimeout to find out.
func (l *loop[L, I]) streamsLongLists() bool { return l.member.Address().Known }

// summaryRevision returns a list's revision for Options.Summarized, or zero if the client may be a
// fake.
func (l *loop[L, I]) summaryRevision(version string) uint64 {
	if l.hasServer || l.member.Address().Known {
		return revision.Of(version)
	}
	return 0
}

// listedRevision returns a list's revision for Options.Listed. A restore is inferred from that, so
// it is zero unless a server has been seen to answer.
func (l *loop[L, I]) listedRevision(version string) uint64 {
	if l.hasServer {
		return revision.Of(version)
	}
	return 0
}
