package informerset

import (
	"reflect"
	goruntime "runtime"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/panics"
)

// twin returns an earlier View that is sure to hold what v would, or nil. It calls user
// code, so the Set's lock must not be held.
func (v *View[K, T]) twin() *View[K, T] {
	v.set.mu.Lock()
	kinds := slices.Clone(v.set.kinds)
	v.set.mu.Unlock()
	for _, k := range kinds {
		other, ok := k.(*View[K, T])
		if ok && other.id == v.id && other.isPlain() && v.isPlain() && other.clients.areSameAs(v.clients) {
			return other
		}
	}
	return nil
}

func (v *View[K, T]) isPlain() bool { return v.transform == nil && v.only == nil }

// clients stands for the function that makes a Feed's clients. Go cannot compare functions.
// But one method makes the same clients for every namespace if it does so for one.
type clients struct {
	method string               // empty unless the function is a method value, and takes a namespace
	sample func() reflect.Value // returns the client for one namespace
}

func clientsOf[K comparable, L runtime.Object, C Client[L]](clientFor func(K) C) *clients {
	namespace, takesNamespace := any(metav1.NamespaceDefault).(K)
	name := goruntime.FuncForPC(reflect.ValueOf(clientFor).Pointer()).Name()
	if !takesNamespace || !strings.HasSuffix(name, "-fm") {
		return &clients{}
	}
	return &clients{method: name, sample: func() reflect.Value { return reflect.ValueOf(clientFor(namespace)) }}
}

// areSameAs is also true of two Feeds that have no clients.
func (c *clients) areSameAs(other *clients) (same bool) {
	if c == other {
		return true
	}
	if c.method == "" || c.method != other.method {
		return false
	}
	_ = panics.Catch(func() error { // the feed meets the same panic itself, if it has this key
		same = listwatch.AreSame(c.sample(), other.sample())
		return nil
	})
	return same
}
