package rights_test

import (
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// forEachKind calls test after a crash, for the binding and for the Role. left is what stays held once the
// deletion of that object has been let through.
func forEachKind(t *testing.T, test func(f *fixture, resource string, left []string)) {
	for resource, left := range map[string][]string{"rolebindings": nil, "roles": {"rolebindings"}} {
		t.Run(resource, func(t *testing.T) {
			afterCrash(t, func(f *fixture) { test(f, resource, left) })
		})
	}
}

func TestADeletionIsLetThroughWithTheRightToListButNotToWatch(t *testing.T) {
	forEachKind(t, func(f *fixture, resource string, left []string) {
		f.fail(memserver.Request{Verb: "watch", Resource: resource}, errForbidden)
		f.failPatches(resource, errBusy)
		f.delete(resource)
		sink := f.runWithSink(lifecycle.Options{})
		f.expectHeld("rolebindings", "roles")
		sink.Synced()
		time.Sleep(time.Minute)
		assert.ErrorContains(f, f.lc.Health().RootErr, "the server is busy")
		f.failPatches(resource, nil)
		f.expectHeld(left...)
	})
}

// The server does not end a watch when its rights go, so no list or event follows their return.
func TestADeletionIsLetThroughWhenRightsReturnWhileTheWatchLasts(t *testing.T) {
	forEachKind(t, func(f *fixture, resource string, left []string) {
		f.run(lifecycle.Options{}, resolver.Static[string]())
		f.expectHeld("rolebindings", "roles")
		read := memserver.Request{Verb: "list", Resource: resource, Namespace: "blue"}
		f.fail(read, errForbidden)
		f.delete(resource)
		f.expectHeld("rolebindings", "roles")
		f.fail(read, nil)
		f.expectHeld(left...)
		assert.NoError(f, f.lc.Health().RootErr)
	})
}
