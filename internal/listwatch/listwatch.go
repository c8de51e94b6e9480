// Package listwatch keeps a Sink current with one kind: it lists, watches, resumes, lists
// again and backs off. Unlike client-go's Reflector it stops at once, reports every
// failure, notices a restore of etcd, and makes its requests through the server's gate.
package listwatch

import (
	"context"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/watchdog"
)

// Options configure a loop. The zero value suits a source.
type Options struct {
	// LabelSelector is in kubectl's syntax, and the caller has checked it. It goes with every
	// request, and the loop applies it too: an object that does not match is left out of a list,
	// and is a deletion in a watch.
	LabelSelector string
	// FieldSelector is in kubectl's syntax, and goes with every request.
	FieldSelector string
	// WatchList streams even short lists through the watch, if client-go's feature gate is on.
	WatchList bool
	// Small says that the objects are few or small, so that full pages of them are safe.
	Small bool
	// HeadOnly asks for no more of a list than its Summary. Sink.Replace then receives no objects.
	HeadOnly bool
	// MaxBytes is the most that a list may hold, or zero for no limit. The loop only keeps its
	// pages short enough for that, and the Sink enforces it.
	MaxBytes int64
	// OnlyPages reports continue tokens that keep expiring, instead of asking for all objects at once.
	OnlyPages bool
	// PageSize is shared by the loops of one kind, which record in it what first page to ask
	// for. It may be nil.
	PageSize *atomic.Int32
	// Server names the gate to use if the client does not show which server it talks to.
	Server string
	// Class is the gate's class for the first list. Later requests are repairs, unless it is Urgent.
	Class gate.Class
	// Serial orders the first list among those of other new keys.
	Serial uint64
	// Failures counts the attempts that failed before this loop began.
	Failures int
	// Pulse records the progress of the first list. It may be nil.
	Pulse *watchdog.Pulse

	// The functions below may be nil.

	// Queued is called when the first list has to wait at the gate.
	Queued func()
	// Listing is called when a list begins, or begins again.
	Listing func()
	// Listed is called before Sink.Replace, and says whether etcd has been restored since the last
	// list. The revision is zero if it is unknown. A loop that has Listed asks the server itself
	// after each outage, and does not rely on another loop's check.
	Listed func(revision uint64, followsRestore bool)
	// Seen returns the highest revision that the Sink has from other loops' lists. A restore may
	// take the server below that revision, and still not below the watch's.
	Seen func() uint64
	// Summarized is called before Sink.Replace too. Unlike Listed, it causes no further requests.
	Summarized func(Summary)
}

// A Summary describes a complete list.
type Summary struct {
	// Revision is the list's resource version as a number, or zero if that is unknown.
	Revision uint64
	// Length is the number of objects, and is set only with Options.HeadOnly. It is -1 if the
	// server does not say, as when there is a selector.
	Length int64
}

// A Sink receives objects and the watch's health, one call at a time. I is the
// form in which the loop holds a list's objects until the list is complete.
type Sink[I any] interface {
	// Keep converts one object of a list in flight. It must not change what the Sink holds, because
	// the list may yet fail, and because Keep alone may overlap with Trouble.
	Keep(obj runtime.Object) I
	// Replace receives a complete list, as Keep has converted it.
	Replace(list []I)
	// Put receives an object that was added or modified.
	Put(obj runtime.Object)
	// Delete receives the last version of an object that was deleted, or that does not match the
	// label selector. The Sink may never have received that object.
	Delete(obj runtime.Object)
	// Watching says that the Sink has a complete list, and that a watch follows it. It is called
	// again whenever the loop has recovered from trouble.
	Watching()
	// Trouble receives each failure or delay that is worth reporting. The loop goes on trying.
	Trouble(err error)
}

// Run feeds sink, and blocks until ctx ends. No call to client or sink outlives it.
func Run[L runtime.Object, I any](ctx context.Context, client Client[L], opts Options, sink Sink[I]) {
	newLoop(client, opts, sink).run(ctx)
}

// List is Run without the watch. It blocks until sink has received one whole list, or ctx ends.
func List[L runtime.Object, I any](ctx context.Context, client Client[L], opts Options, sink Sink[I]) {
	l := newLoop(client, opts, sink)
	l.isOneList = true
	l.run(ctx)
}

// Prepare returns Run with its arguments bound. A caller that runs thousands of loops uses it to
// keep the Options off the stack that waits for events. The comment of attempt says why.
func Prepare[L runtime.Object, I any](client Client[L], opts Options, sink Sink[I]) (run func(context.Context)) {
	return newLoop(client, opts, sink).run
}

// callIfSet calls f unless it is nil.
func callIfSet(f func()) {
	if f != nil {
		f()
	}
}
