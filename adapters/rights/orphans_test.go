package rights_test

import (
	"context"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// releaseBindingByHand leaves the binding with only the other program's finalizer.
func (f *fixture) releaseBindingByHand() {
	binding := f.get("rolebindings")
	binding.SetFinalizers([]string{otherFinalizer})
	f.server.Put(binding)
}

func TestARoleThatAnEarlierProcessCouldNotReleaseIsReleasedWhenItIsDeleted(t *testing.T) {
	for name, source := range map[string]lifecycle.Source[string]{
		"in a tenant": resolver.Static("blue"),
		"elsewhere":   resolver.Static[string](),
	} {
		t.Run(name, func(t *testing.T) {
			inTenant(t, func(f *fixture) {
				f.allowRoles(false)
				f.finishWith(func(context.Context) error { return nil })
				f.delete("namespaces", "roles", "rolebindings")
				f.expectHeld("roles")
				f.remove("rolebindings")
				f.shutDown()

				f.run(lifecycle.Options{}, source)
				f.expectHeld("roles")
				f.allowRoles(true)
				f.expectHeld()
			})
		})
	}
	t.Run("later", func(t *testing.T) {
		inTenant(t, func(f *fixture) {
			f.shutDown()
			f.remove("rolebindings")
			f.run(lifecycle.Options{}, resolver.Static[string]())
			f.expectHeld("roles")
			f.delete("roles")
			f.expectHeld()
		})
	})
}

func TestARoleIsKeptInATerminatingNamespaceWhileABindingNamesIt(t *testing.T) {
	for name, source := range map[string]lifecycle.Source[string]{
		"in a tenant": resolver.Static("blue"),
		"elsewhere":   resolver.Static[string](),
	} {
		t.Run(name, func(t *testing.T) {
			inTenant(t, func(f *fixture) {
				f.shutDown()
				f.releaseBindingByHand()
				f.delete("namespaces", "roles", "rolebindings")
				f.run(lifecycle.Options{}, source)
				f.expectHeld("roles")
				f.remove("rolebindings")
				f.expectHeld()
			})
		})
	}
}

func TestTheDeletionOfARoleWinsInANamespaceThatLeftWhileTheProcessWasDown(t *testing.T) {
	inTenant(t, func(f *fixture) {
		f.shutDown()
		f.run(lifecycle.Options{}, resolver.Static[string]())
		f.expectHeld("rolebindings", "roles")
		f.delete("roles")
		f.expectHeld("rolebindings")
	})
}

func TestTheErrorOfAnOrphanEndsWithItsRole(t *testing.T) {
	inTenant(t, func(f *fixture) {
		f.shutDown()
		f.remove("rolebindings")
		f.failPatches("roles", errForbidden)
		f.delete("roles")
		f.run(lifecycle.Options{}, resolver.Static[string]())
		f.expectHeld("roles")
		assert.ErrorContains(f, f.lc.Health().RootErr, "release the Role in blue", "forbidden")
		f.remove("roles")
		time.Sleep(time.Second)
		assert.NoError(f, f.lc.Health().RootErr)
	})
}
