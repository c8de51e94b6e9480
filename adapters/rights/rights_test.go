package rights_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/tenure/tenure/adapters/rights"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestRemovalReleases(t *testing.T) {
	inTenant(t, func(f *fixture) {
		assert.NoError(f, f.lc.Remove(f.Context(), "blue"))
		f.expectHeld()
	})
}

func TestShutdownReleasesNothing(t *testing.T) {
	inTenant(t, func(f *fixture) {
		f.shutDown()
		f.expectHeld("rolebindings", "roles")
	})
}

func TestAStandbyTakesNothingUntilItLeads(t *testing.T) {
	withTenant(t, func(f *fixture) {
		f.run(lifecycle.Options{Standby: true}, nil)
		assert.NoError(f, f.lc.Add(f.Context(), "blue"))
		f.expectHeld()
		f.conn.Requests()
		time.Sleep(time.Minute)
		assert.Equal(f, nil, f.conn.Requests(), "requests while it waits")

		term, end := context.WithTimeout(f.Context(), time.Minute)
		defer end()
		f.lc.Lead(term)
		f.expectHeld("rolebindings", "roles")
	})
}

func TestOnlyThePairOfTheTenantItselfIsTakenWhileTheSourceLags(t *testing.T) {
	for uid, want := range map[types.UID][]string{"first": {"rolebindings", "roles"}, "second": nil} {
		withTenant(t, func(f *fixture) {
			conn := f.server.Connect()
			f.remove("rolebindings")
			f.run(lifecycle.Options{}, resolver.Namespaces(conn.Namespaces(), ""))
			f.expectHeld()

			conn.Lag(true)
			f.remove("namespaces")
			f.server.Put(newNamespace(uid))
			f.server.Put(newBinding())
			f.expectHeld(want...)
		})
	}
}

func TestARevocationWins(t *testing.T) {
	inTenant(t, func(f *fixture) {
		f.delete("roles")
		f.expectHeld("rolebindings")
		f.delete("rolebindings")
		f.expectHeld()
	})
}

func TestATerminatingNamespaceIsKeptUntilFinishedThoughItsRoleCannotBeRead(t *testing.T) {
	inTenant(t, func(f *fixture) {
		listOfRoles := memserver.Request{Verb: "list", Resource: "roles", Namespace: "blue"}
		f.fail(listOfRoles, errBusy)
		f.delete("namespaces", "roles", "rolebindings")
		f.expectHeld("rolebindings", "roles")
		status, _ := f.lc.Status("blue")
		assert.ErrorContains(f, status.Err, "things are left")
		f.fail(listOfRoles, nil)
		f.expectHeld("rolebindings", "roles")
		f.finishWith(func(context.Context) error { return nil })
		f.expectHeld()
	})
}

// client-go's fake ignores field selectors.
func TestOtherBindingsInAListAreLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		other := newBinding()
		other.Name = "other"
		client := fake.NewSimpleDynamicClient(scheme.Scheme, newBinding(), other)
		lc := withHolder(t, client, lifecycle.Options{})
		start(t, lc, resolver.Static("blue"))
		time.Sleep(time.Minute)

		bindings := client.Resource(rbacv1.SchemeGroupVersion.WithResource("rolebindings")).Namespace("blue")
		for name, want := range map[string][]string{"app": {otherFinalizer, finalizer}, "other": {otherFinalizer}} {
			binding, err := bindings.Get(t.Context(), name, metav1.GetOptions{})
			assert.NoError(t, err)
			assert.Equal(t, want, binding.GetFinalizers(), name)
		}
	})
}

func TestA404IsBelievedOnlyIfTheObjectIsGone(t *testing.T) {
	inTenant(t, func(f *fixture) {
		f.failPatches("rolebindings", apierrors.NewNotFound(rbacv1.Resource("roles"), "app"))
		f.delete("rolebindings")
		f.expectHeld("rolebindings", "roles")
		status, _ := f.lc.Status("blue")
		assert.ErrorContains(f, status.Err, "RoleBinding app exists, but cannot be edited")
		f.failPatches("rolebindings", nil)
		f.expectHeld()
	})
}

func TestAStampedBindingGoesFirst(t *testing.T) {
	for _, deleted := range []string{"roles", "rolebindings"} {
		inTenant(t, func(f *fixture) {
			f.stamps.Store(true)
			f.delete(deleted)
			f.expectHeld()
			assert.Equal(f, []string{"rolebindings", "roles"}, f.releases(), deleted)
		})
	}
}

func TestAStampThatADryRunMissesIsRememberedFromTheTaking(t *testing.T) {
	withTenant(t, func(f *fixture) {
		f.stamps.Store(true)
		f.serve()
		f.stamps.Store(false)
		f.delete("rolebindings")
		f.expectHeld()
		assert.Equal(f, []string{"rolebindings", "roles"}, f.releases())
	})
}

func TestAnUnstampedBindingGoesLast(t *testing.T) {
	inTenant(t, func(f *fixture) {
		f.delete("rolebindings")
		f.expectHeld()
		assert.Equal(f, []string{"roles", "rolebindings"}, f.releases())
	})
}

func TestABrokenWebhookDoesNotHoldUpTheRevocationOfARole(t *testing.T) {
	inTenant(t, func(f *fixture) {
		f.failPatches("rolebindings", apierrors.NewInternalError(errors.New("failed calling webhook")))
		f.delete("roles")
		f.expectHeld("rolebindings")
	})
}

func TestARoleThatOutlivesItsBindingIsReleased(t *testing.T) {
	inTenant(t, func(f *fixture) {
		f.failPatches("roles", errBusy)
		f.remove("rolebindings")
		f.expectHeld("roles")
		f.failPatches("roles", nil)
		f.expectHeld()
	})
	inTenant(t, func(f *fixture) {
		f.shutDown()
		f.remove("rolebindings")
		f.run(lifecycle.Options{}, resolver.Static("blue"))
		f.expectHeld()
	})
}

func TestARoleThatCanNoLongerBeReadIsReportedAndReleasedWhenTheRightReturns(t *testing.T) {
	for name, leave := range map[string]func(*fixture){
		"revoked": func(f *fixture) { f.delete("roles", "rolebindings") },
		"terminating": func(f *fixture) {
			f.finishWith(func(context.Context) error { return nil })
			f.delete("namespaces", "roles", "rolebindings")
		},
		"deselected": (*fixture).deselectWithoutTheRightToRoles,
	} {
		t.Run(name, func(t *testing.T) {
			inTenant(t, func(f *fixture) {
				f.allowRoles(false)
				leave(f)
				f.expectHeld("roles")
				status, _ := f.lc.Status("blue")
				assert.ErrorContains(f, status.Err, "the Role app keeps the finalizer", "forbidden")
				f.allowRoles(true)
				f.expectHeld()
			})
		})
	}
}

// allowRoles grants or withdraws the right to list Roles, in the tenant and in the whole cluster.
func (f *fixture) allowRoles(isAllowed bool) {
	var err error
	if !isAllowed {
		err = apierrors.NewForbidden(rbacv1.Resource("roles"), "", errors.New("no right"))
	}
	for _, namespace := range []string{"blue", ""} {
		f.fail(memserver.Request{Verb: "list", Resource: "roles", Namespace: namespace}, err)
	}
}

// deselectWithoutTheRightToRoles leaves the Role with the finalizer, and the key in its stop.
func (f *fixture) deselectWithoutTheRightToRoles() {
	f.Helper()
	f.allowRoles(false)
	ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
	defer cancel()
	assert.ErrorIs(f, f.lc.Remove(ctx, "blue"), context.DeadlineExceeded)
	f.expectHeld("roles")
}

func TestARoleThatCannotBeReadHoldsUpNoDepartureOnceItsNamespaceHasGone(t *testing.T) {
	inTenant(t, func(f *fixture) {
		f.deselectWithoutTheRightToRoles()
		f.remove("namespaces")
		time.Sleep(time.Minute)
		_, isLeaving := f.lc.Status("blue")
		assert.Equal(f, false, isLeaving, "the key is still leaving")
	})
}

func TestAForbiddenFromFinishedReleases(t *testing.T) {
	inTenant(t, func(f *fixture) {
		f.finishWith(func(context.Context) error { return fmt.Errorf("list things: %w", errForbidden) })
		f.delete("namespaces", "roles", "rolebindings")
		f.expectHeld()
	})
}

func TestEmptiedSubjectsReleaseWhileFinishedBlocks(t *testing.T) {
	inTenant(t, func(f *fixture) {
		f.finishWith(func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		})
		f.delete("namespaces", "roles", "rolebindings")
		f.expectHeld("rolebindings", "roles")
		binding := f.get("rolebindings").(*rbacv1.RoleBinding)
		binding.Subjects = nil
		f.server.Put(binding)
		f.expectHeld()
	})
}

func TestTheClientIsNotUsedBeforeRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var unset struct{ dynamic.Interface } // Any call panics.
		withHolder(t, unset, lifecycle.Options{})
		synctest.Wait()
	})
}

func TestBadOptionsAreNamed(t *testing.T) {
	client := memserver.New("uid").Connect().Dynamic(nil)
	for want, opts := range map[string]rights.Options{
		"Finished": {Binding: "app", Finalizer: finalizer},
		`"a b"`:    {Binding: "a b", Finalizer: finalizer, Finished: alwaysFinished},
		`"rights"`: {Binding: "app", Finalizer: "rights", Finished: alwaysFinished},
	} {
		_, err := rights.New(client, opts)
		assert.ErrorContains(t, err, want)
	}
}
