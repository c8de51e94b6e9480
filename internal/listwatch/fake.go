package listwatch

import "github.com/tenure/tenure/internal/revision"

// Users test their programs with client-go's fake clients, which have no server behind them. This
// file says all that differs for such a client.
//
//   - It has no RESTClient and fires no trace. So its gate.Address is not Known, and hasServer stays
//     false.
//   - It takes a watch-list for a plain watch. See streamsLongLists.
//   - Its resource versions are missing, or are whatever a test has made up. See summaryRevision
//     and listedRevision. Whoever receives a revision takes zero for unknown.
//   - Its watch cannot resume, and misses what happened before it opened. So after a list without a
//     version, connect lists again instead of resuming, and follow lets the watch run for ever. And
//     the Sink is told Watching before the watch is open only if there is a server, in
//     pendingWatch.connected and in unwatched.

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
