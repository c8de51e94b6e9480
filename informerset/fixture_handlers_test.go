package informerset_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/informerset"
)

// A recorder keeps lines of text, in order. Its method handle is a Handler that adds one for each event.
type recorder struct {
	mu    sync.Mutex
	lines []string
}

// record returns a recorder of the events in all of a View's keys.
func record(view *objectView) *recorder {
	rec := &recorder{}
	view.Handle(rec.handle)
	return rec
}

// handle records a line such as "Updated a/x=2 was 1".
func (r *recorder) handle(_ context.Context, e event) {
	line := fmt.Sprintf("%v %s", e.Type, describe(e.Object))
	if e.Key != e.Object.Namespace {
		line += " in key " + e.Key
	}
	if e.Initial {
		line += " initial"
	}
	if e.Old != nil {
		line += " was " + e.Old.Labels["value"]
	}
	if e.Cause != 0 {
		line += " " + e.Cause.String()
	}
	r.note(line)
}

func (r *recorder) note(line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = append(r.lines, line)
}

// take returns the lines since the last call.
func (r *recorder) take() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	lines := r.lines
	r.lines = nil
	return lines
}

// A mirror rebuilds the objects from their events. Its method handle is a Handler that fails the test if an
// event does not follow from those before it.
type mirror struct {
	t *testing.T

	mu      sync.Mutex
	objects map[string]*object // by key and name
	events  int
}

func newMirror(f *fixture) *mirror { return &mirror{t: f.T, objects: map[string]*object{}} }

func (m *mirror) handle(_ context.Context, e event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.events++
	id := e.Key + "/" + e.Object.Name
	if fault := faultOf(e, m.objects[id]); fault != "" {
		m.t.Errorf("%v %s: %s", e.Type, describe(e.Object), fault)
	}
	if e.Type == informerset.Deleted || e.Type == informerset.LeftScope {
		delete(m.objects, id)
	} else {
		m.objects[id] = e.Object
	}
}

// faultOf says why e cannot follow an event that brought last, or returns "". last is nil if there was none.
func faultOf(e event, last *object) string {
	switch {
	case last == nil && e.Type == informerset.Added:
		return ""
	case last == nil:
		return "the object was never added"
	case e.Type == informerset.Added:
		return "it was already added as " + describe(last)
	case e.Object.UID != last.UID:
		return "it is about another object than " + describe(last)
	case e.Type == informerset.Updated && !isSameVersion(e.Old, last):
		return "Old is " + describe(e.Old) + ", but the handler last received " + describe(last)
	case e.Type == informerset.LeftScope && describe(e.Object) != describe(last):
		return "the handler last received " + describe(last)
	}
	return ""
}

func isSameVersion(a, b *object) bool {
	return a.ResourceVersion == b.ResourceVersion && describe(a) == describe(b)
}

// state waits for the bubble to come to rest. It describes the objects, and counts the events so far.
func (m *mirror) state() (objects []string, events int) {
	synctest.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	return describeAll(slices.Collect(maps.Values(m.objects))), m.events
}
