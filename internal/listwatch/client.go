package listwatch

import (
	"cmp"
	"context"
	"net"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/internal/gate"
)

// A Client lists and watches one kind. Typed, generated, dynamic and metadata clients all fit,
// and L is their list type. Users name it as informerset.Client.
type Client[L runtime.Object] interface {
	List(ctx context.Context, opts metav1.ListOptions) (L, error)
	watcher
}

type watcher interface {
	Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error)
}

// deepestClient bounds the search through a client's fields. It is enough for a generated client
// inside a few wrappers.
const deepestClient = 20

// gentypePackage has the generic client that every generated client embeds.
const gentypePackage = "k8s.io/client-go/gentype"

// addressOf finds a client's server and rate limiter. They must be known before the first
// request, which would otherwise wait behind those of other clusters. Dynamic and metadata
// clients have no method that tells, so this looks for their RESTClient by reflection.
func addressOf[L runtime.Object](client Client[L]) gate.Address {
	found := restClientIn(reflect.ValueOf(client), deepestClient)
	if found == nil {
		return gate.Address{}
	}
	base := found.Get().AbsPath().URL()
	defaultPort := "443"
	if base.Scheme == "http" {
		defaultPort = "80"
	}
	// httptrace names a server by host and port too. The path tells apart the clusters behind one
	// proxy.
	hostPort := net.JoinHostPort(base.Hostname(), cmp.Or(base.Port(), defaultPort))
	server := hostPort + strings.TrimSuffix(base.Path, "/")

	limiter := found.GetRateLimiter()
	switch {
	case limiter == nil:
		return gate.Address{Server: server, Known: true}
	case reflect.ValueOf(limiter).Comparable():
		return gate.Address{Server: server, Limiter: limiter, Known: true}
	}
	return gate.Address{Server: server}
}

// RateOf returns how many lists client may make in a second, or zero if no limit is known.
func RateOf[L runtime.Object](client Client[L]) float32 {
	if limiter := addressOf(client).Limiter; limiter != nil {
		return limiter.QPS()
	}
	return 0
}

// restClientIn returns the RESTClient that v holds. It returns nil if there is none, or if a
// wrapper hides it in a function.
func restClientIn(v reflect.Value, depth int) *rest.RESTClient {
	switch {
	case !v.IsValid() || depth == 0:
		return nil
	case v.Type() == reflect.TypeFor[*rest.RESTClient]():
		return (*rest.RESTClient)(v.UnsafePointer())
	case v.Kind() == reflect.Pointer, v.Kind() == reflect.Interface:
		return restClientIn(v.Elem(), depth-1)
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			if !holdsClient(v.Type().Field(i)) {
				continue
			}
			if found := restClientIn(v.Field(i), depth-1); found != nil {
				return found
			}
		}
	}
	return nil
}

// holdsClient reports whether a wrapper may keep its client in field. No other fields are read,
// because another goroutine may be changing them.
func holdsClient(field reflect.StructField) bool {
	return field.Anonymous || field.Name == "client" || field.Type.Implements(reflect.TypeFor[watcher]())
}

// AreSame reports whether two clients are sure to make the same requests to the same server.
// client-go wraps a client anew for each call, so their addresses may differ.
func AreSame(a, b reflect.Value) bool { return areSame(a, b, deepestClient) }

func areSame(a, b reflect.Value, depth int) bool {
	if depth == 0 || !a.IsValid() || !b.IsValid() || a.Type() != b.Type() {
		return false
	}
	switch {
	case a.Comparable() && a.Equal(b):
		return true
	case a.Kind() == reflect.Interface:
		return areSame(a.Elem(), b.Elem(), depth-1)
	case a.Kind() == reflect.Pointer:
		return isWrapper(a.Type().Elem()) && areSame(a.Elem(), b.Elem(), depth-1)
	case a.Kind() == reflect.Struct:
		return haveSameFields(a, b, depth)
	}
	return false
}

func haveSameFields(a, b reflect.Value, depth int) bool {
	for i := range a.NumField() {
		// The functions of a generated client only make empty objects.
		isConstructor := a.Field(i).Kind() == reflect.Func && a.Type().PkgPath() == gentypePackage
		if !isConstructor && !areSame(a.Field(i), b.Field(i), depth-1) {
			return false
		}
	}
	return true
}

// isWrapper reports whether t only refers to a client, and so has no identity of its own.
func isWrapper(t reflect.Type) bool {
	if strings.HasPrefix(t.PkgPath(), gentypePackage) {
		return true
	}
	if t.Kind() != reflect.Struct {
		return false
	}
	for i := range t.NumField() {
		field := t.Field(i)
		isReference := field.Type.Kind() == reflect.Pointer || field.Type.Kind() == reflect.Interface
		if isReference && holdsClient(field) {
			return true
		}
	}
	return false
}
