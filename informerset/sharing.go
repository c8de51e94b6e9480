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

// findEquivalent returns an earlier View that is sure to hold what v would, or nil. The Set's lock
// is held.
func (v *View[K, T]) findEquivalent() *View[K, T] {
	if !v.isShareable() {
		return nil
	}
	for _, k := range v.set.kinds {
		other, hasSameType := k.(*View[K, T])
		if !hasSameType || !other.isShareable() {
			continue
		}
		if other.id == v.id && other.clients.equals(v.clients) {
			return other
		}
	}
	return nil
}

// isShareable reports whether v has neither a Transform nor Only, which cannot be compared.
func (v *View[K, T]) isShareable() bool { return v.transform == nil && v.only == nil }

// A clientFunc identifies the function that makes a Feed's clients. Go cannot compare functions,
// but two method values do the same if their methods and receivers are the same.
type clientFunc struct {
	// method is the name of the method. It is empty unless the function is a method value that can
	// be compared.
	method string
	// sample is set for a generated method, which does nothing with its namespace but pass it
	// on. So its client for one namespace stands for all.
	sample func() reflect.Value
	// receiver is set for any other method whose receiver is a pointer.
	receiver unsafe.Pointer
}

// A boundMethod is what a method value with a pointer receiver points to.
type boundMethod struct {
	_        uintptr // the method's code
	receiver unsafe.Pointer
}

// identify returns the clientFunc that stands for clientFor.
func identify[K comparable, L runtime.Object, C Client[L]](clientFor func(K) C) *clientFunc {
	// The compiler names a method value as in "path/pkg.(*Type).Method-fm".
	name := goruntime.FuncForPC(reflect.ValueOf(clientFor).Pointer()).Name()
	if !strings.HasSuffix(name, "-fm") {
		return &clientFunc{}
	}
	namespace, takesNamespace := any(metav1.NamespaceDefault).(K)
	isGenerated := strings.HasPrefix(name, "k8s.io/client-go/") || strings.Contains(name, "/clientset/versioned/typed/")
	if isGenerated && takesNamespace {
		return &clientFunc{method: name, sample: func() reflect.Value { return reflect.ValueOf(clientFor(namespace)) }}
	}
	if strings.Contains(name, ".(*") {
		bound := *(**boundMethod)(unsafe.Pointer(&clientFor)) //nolint:gosec // the receiver is only compared
		return &clientFunc{method: name, receiver: bound.receiver}
	}
	return &clientFunc{}
}

// equals reports whether two functions are sure to make the same clients. Both are nil for Feeds
// that have no clients, and are then equal too.
func (c *clientFunc) equals(other *clientFunc) bool {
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
