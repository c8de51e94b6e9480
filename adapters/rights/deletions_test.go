package rights_test

import (
	"context"
	"sync/atomic"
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

// refuseWatches ends the cluster-wide watches, and refuses the verbs from now on, or allows them if err is nil.
func (f *fixture) refuseWatches(err error, verbs ...string) {
	for _, verb := range verbs {
		f.fail(memserver.Request{Verb: verb, Resource: "rolebindings"}, err)
		f.fail(memserver.Request{Verb: verb, Resource: "roles"}, err)
	}
	f.conn.Fail(errBusy)
	f.conn.Heal()
}

// runBesideOldDeletion starts a process that serves no tenant, and finds a namespace that has been
// terminating for a day.
func (f *fixture) runBesideOldDeletion() {
	f.Helper()
	f.delete("namespaces", "roles", "rolebindings")
	f.report(thingsToo)
	time.Sleep(24 * time.Hour)
	f.run(lifecycle.Options{}, resolver.Static[string]())
	f.expectHeld("rolebindings", "roles")
}

func TestAKnownDeletionIsFollowedWithRightsInItsNamespaceAlone(t *testing.T) {
	afterCrash(t, func(f *fixture) {
		f.runBesideOldDeletion()
		f.refuseWatches(errForbidden, "list", "watch")
		f.expectHeld("rolebindings", "roles")
		f.report(onlyRights)
		time.Sleep(5 * time.Minute)
		f.expectHeld()
	})
}

func TestADeletionIsNoTroubleWhileAllRightsAreGoneAndIsLetThroughAtTheirReturn(t *testing.T) {
	forEachKind(t, func(f *fixture, resource string, left []string) {
		f.run(lifecycle.Options{}, resolver.Static[string]())
		f.expectHeld("rolebindings", "roles")
		read := memserver.Request{Verb: "list", Resource: resource, Namespace: "blue"}
		f.fail(read, errForbidden)
		f.delete(resource)
		f.expectHeld("rolebindings", "roles")
		assert.ErrorContains(f, f.lc.Health().RootErr, "blue", "forbidden")

		f.refuseWatches(errForbidden, "list", "watch")
		time.Sleep(5 * time.Minute)
		assert.NoError(f, f.lc.Health().RootErr)
		f.fail(read, nil)
		f.refuseWatches(nil, "list", "watch")
		f.expectHeld(left...)
	})
}

func TestPollingCutsNoWaitShort(t *testing.T) {
	afterCrash(t, func(f *fixture) {
		f.refuseWatches(errForbidden, "watch")
		f.runBesideOldDeletion()
		var reads atomic.Int32
		f.conn.Intercept(func(ctx context.Context, request memserver.Request) error {
			if request.Namespace == "blue" {
				reads.Add(1)
			}
			return f.failure(ctx, request)
		})
		time.Sleep(3 * time.Minute)
		assert.Equal(f, int32(0), reads.Load())
	})
}

func TestAnOldRevocationWinsAsSoonAsTheSourceHasSynced(t *testing.T) {
	forEachKind(t, func(f *fixture, resource string, _ []string) {
		f.delete(resource)
		time.Sleep(time.Hour)
		sink := f.runWithSink(lifecycle.Options{})
		f.expectHeld("rolebindings", "roles")
		sink.Synced()
		time.Sleep(2 * time.Second)
		assert.Equal(f, []string{otherFinalizer}, f.get(resource).GetFinalizers())
	})
}
