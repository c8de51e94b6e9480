package resolver_test

import (
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// objectAskingFor returns a selected ConfigMap that asks for the namespaces, which have spaces
// between them.
func objectAskingFor(name, namespaces string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: name, Labels: blue},
		Data:       map[string]string{"namespaces": namespaces},
	}
}

// keysOfObject is the function for FromObjects. It panics for an object that asks for "panic".
func keysOfObject(obj *corev1.ConfigMap) ([]string, error) {
	if obj.Data["namespaces"] == "panic" {
		panic("boom")
	}
	return strings.Fields(obj.Data["namespaces"]), nil
}

func TestAKeyStaysWhileAnyObjectAsksForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.Put(objectAskingFor("one", "a b b"))
		c.Put(objectAskingFor("two", "b c"))
		r := run(t, lifecycle.DispatchRemove, resolver.FromObjects(c.ConfigMaps("system"), selector, keysOfObject))
		r.expect("start a", "start b", "start c")
		c.Put(objectAskingFor("one", "a d"))
		r.expect("start d")

		for bad, want := range map[string]string{"a Not_Valid": `"Not_Valid"`, "panic": "boom"} {
			c.Put(objectAskingFor("one", bad))
			r.expect()
			assert.ErrorContains(t, r.lc.Health().SourceErr, "object system/one")
			assert.ErrorContains(t, r.lc.Health().SourceErr, want)
			assert.Equal(t, lifecycle.Undesired, r.lc.Desire("other"))
		}
		c.Remove(objectAskingFor("one", ""))
		r.expect("stop a: removed", "stop d: removed")
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}

func TestTheKeysOfAnObjectThatFailsAtBootAreUnknown(t *testing.T) {
	// Go 1.26's race detector crashes if two processors fire a bubble's timers at once.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.Put(objectAskingFor("one", "a"))
		c.Put(objectAskingFor("two", "panic"))
		r := run(t, lifecycle.DispatchRemove, resolver.FromObjects(c.ConfigMaps("system"), "", keysOfObject))
		r.expect("start a")
		assert.Equal(t, true, r.lc.Health().Ready)
		assert.Equal(t, true, r.lc.Health().Incomplete)
		assert.Equal(t, false, r.Synced())
		assert.Equal(t, lifecycle.Unknown, r.lc.Desire("b"))
		c.Remove(objectAskingFor("two", ""))
		r.expect()
		assert.Equal(t, false, r.lc.Health().Incomplete)
		assert.Equal(t, true, r.Synced())
		assert.Equal(t, lifecycle.Undesired, r.lc.Desire("b"))
	})
}
