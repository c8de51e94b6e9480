package informerset

import (
	"reflect"
	goruntime "runtime"
	"strings"
	"unsafe"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/listwatch"
)

// twin returns an earlier View that is sure to hold what v would, or nil. The Set's lock is held.
func (v *View[K, T]) twin() *View[K, T] {
	for _, k := range v.set.kinds {
		other, ok := k.(*View[K, T])
		if ok && other.id == v.id && other.isPlain() && v.isPlain() && other.clients.areSameAs(v.clients) {
			return other
		}
	}
	return nil
}

func (v *View[K, T]) isPlain() bool { return v.transform == nil && v.only == nil }

// clients stands for the function that makes a Feed's clients. Go cannot compare functions,
// but two method values are equal if their methods and receivers are.
type clients struct {
	method string // empty unless the function is a method value
	// receiver is set if the method's is a pointer.
	receiver unsafe.Pointer
	// sample is set for a generated method, which does nothing with its namespace but pass it
	// on. So its client for one namespace stands for all.
	sample func() reflect.Value
}

// A boundMethod is what a method value with a pointer receiver points to.
type boundMethod struct {
	_        uintptr // the method's code
	receiver unsafe.Pointer
}

func clientsOf[K comparable, L runtime.Object, C Client[L]](clientFor func(K) C) *clients {
	name := goruntime.FuncForPC(reflect.ValueOf(clientFor).Pointer()).Name()
	namespace, takesNamespace := any(metav1.NamespaceDefault).(K)
	isGenerated := strings.HasPrefix(name, "k8s.io/client-go/") || strings.Contains(name, "/clientset/versioned/typed/")
	switch {
	case !strings.HasSuffix(name, "-fm"):
	case isGenerated && takesNamespace:
		return &clients{method: name, sample: func() reflect.Value { return reflect.ValueOf(clientFor(namespace)) }}
	case strings.Contains(name, ".(*"):
		return &clients{method: name, receiver: (*(**boundMethod)(unsafe.Pointer(&clientFor))).receiver} //nolint:gosec // it is only compared
	}
	return &clients{}
}

// areSameAs is also true of two Feeds that have no clients.
func (c *clients) areSameAs(other *clients) bool {
	switch {
	case c == other:
		return true
	case c.method == "" || c.method != other.method:
		return false
	case c.sample != nil:
		return listwatch.AreSame(c.sample(), other.sample())
	}
	return c.receiver == other.receiver
}
