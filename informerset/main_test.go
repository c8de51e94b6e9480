package informerset_test

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
)

// TestMain checks for leaks. A test may call t.Parallel only if it neither measures the whole process nor sets
// one of client-go's feature gates, as withEachFeed and its like do.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var full = flag.Bool("full", false, "run the tests of many keys at full size, which takes minutes with -race")

// quickOrFull returns a size for a test. The quick one is still large enough to tell right from wrong.
func quickOrFull[T int | time.Duration](quick, large T) T {
	if *full {
		return large
	}
	return quick
}

// The tests watch ConfigMaps, and their keys are namespaces.
type (
	object      = corev1.ConfigMap
	objectList  = corev1.ConfigMapList
	objectView  = informerset.View[string, *object]
	event       = informerset.Event[string, *object]
	handler     = informerset.Handler[string, *object]
	feed        = informerset.Feed[string, *object]
	feedOptions = informerset.FeedOptions[*object]
	setOptions  = informerset.Options[string]
	scope       = lifecycle.Scope[string]
	middlebox   = memserver.Middlebox
)

const mebibyte = 1 << 20

// newObject returns an object whose id is "namespace/name", and which has value in its label "value".
func newObject(id, value string) *object {
	namespace, name, _ := strings.Cut(id, "/")
	labels := map[string]string{"value": value}
	return &object{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels}}
}

// withData returns an object that is large because of its data.
func withData(id, data string) *object {
	obj := newObject(id, "1")
	obj.Data = map[string]string{"data": data}
	return obj
}

// describe returns "namespace/name=value".
func describe(obj metav1.Object) string {
	return obj.GetNamespace() + "/" + obj.GetName() + "=" + obj.GetLabels()["value"]
}

// describeAll describes the objects, in sorted order.
func describeAll[T metav1.Object](objs []T) []string {
	var all []string
	for _, obj := range objs {
		all = append(all, describe(obj))
	}
	slices.Sort(all)
	return all
}

// valueOf returns an object's value as a number, or zero if it is none.
func valueOf(obj *object) int {
	value, _ := strconv.Atoi(obj.Labels["value"])
	return value
}

// byValue is an index function.
func byValue(obj *object) []string { return []string{obj.Labels["value"]} }

// countTransforms returns a Transform that changes nothing, and counts its calls in n.
func countTransforms(n *atomic.Int32) func(runtime.Object) (*object, error) {
	return func(obj runtime.Object) (*object, error) {
		n.Add(1)
		return obj.(*object), nil
	}
}

// tenantKeys returns the keys tenant-0, tenant-1 and so on.
func tenantKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint("tenant-", i)
	}
	return keys
}
