package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func TestClusterWideFeedListsAKeyThatJoinsAndSeesNoOtherNamespace(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{})
	var seen sync.Map
	view := watch(f, informerset.ClusterWide(f.client.CoreV1().ConfigMaps, configMapOptions{
		Transform: func(raw runtime.Object) (*corev1.ConfigMap, error) {
			seen.Store(raw.(*corev1.ConfigMap).Namespace, true)
			return raw.(*corev1.ConfigMap), nil
		},
	}))
	f.grant("")
	first, second := f.tenant("a"), f.tenant("b")
	f.run()
	f.label(first)
	f.await(first, lifecycle.Active)
	// One watch is of namespaces, and the other of ConfigMaps.
	f.awaitWatches("", 2)
	f.put(second, "c", nil)
	f.put(first, "z", nil)
	eventually(t, func() error { return view.holds(first, "a", "z") })
	if err := view.holds(second); !errors.Is(err, informerset.ErrNotWatched) {
		t.Errorf("a read of an unlabelled namespace returned %v", err)
	}
	for namespace := range seen.Range {
		must(t, differ("namespace of an object", first, namespace.(string)))
	}

	requests := len(f.proxy.Requests())
	f.label(second)
	f.put(second, "d", nil)
	eventually(t, func() error { return view.holds(second, "b", "c", "d") })
	must(t, differ("requests", requests+1, len(f.proxy.Requests())))

	f.unlabel(first)
	f.unlabel(second)
	f.await(first, lifecycle.Stopped)
	f.awaitWatches("", 1)
}

// writeRandomly creates, changes and deletes a few ConfigMaps in each namespace until ctx ends.
func writeRandomly(ctx context.Context, t *testing.T, namespaces []string) {
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // seeded on purpose
	for i := 0; ctx.Err() == nil; i++ {
		time.Sleep(2 * time.Millisecond)
		configMaps := shared.Client.CoreV1().ConfigMaps(namespaces[random.IntN(len(namespaces))])
		obj := &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("object-", random.IntN(5))},
			Data:       map[string]string{"i": fmt.Sprint(i)},
		}
		_, err := configMaps.Update(t.Context(), obj, metav1.UpdateOptions{})
		if apierrors.IsNotFound(err) {
			_, err = configMaps.Create(t.Context(), obj, metav1.CreateOptions{})
		} else if random.IntN(3) == 0 {
			err = configMaps.Delete(t.Context(), obj.Name, metav1.DeleteOptions{})
		}
		if err != nil {
			t.Error(err)
		}
	}
}

func TestClusterWideJoinsOverlapWithWritersRelistsAndOutages(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{})
	f.config.QPS = -1
	f.connect(f.config)
	f.grant("")
	set := informerset.New(informerset.Options[string]{})
	view, err := informerset.Watch(set, "configmaps",
		informerset.ClusterWide(f.client.CoreV1().ConfigMaps, configMapOptions{}))
	must(t, errors.Join(err, f.lc.Register("informers", set)))
	var latest sync.Map // the version of each object that the handler has last received
	view.Handle(func(_ context.Context, e informerset.Event[string, *corev1.ConfigMap]) {
		version, _ := strconv.Atoi(e.Object.ResourceVersion)
		before, had := latest.Swap(e.Key+"/"+e.Object.Name, version)
		if !had {
			return
		}
		isRepeatedUpdate := version == before && e.Type == informerset.Updated
		if version < before.(int) || isRepeatedUpdate {
			t.Errorf("%v %s/%s has gone from version %v to %d", e.Type, e.Key, e.Object.Name, before, version)
		}
	})
	var namespaces []string
	for range 6 {
		namespaces = append(namespaces, newNamespace(t))
	}
	must(t, f.manual.Add(namespaces[0]))
	f.run()

	faults := []testcluster.Mode{testcluster.Pass, testcluster.Gone, testcluster.Stall, testcluster.Cut, testcluster.Pass}
	for _, fault := range faults {
		writing, stopWriting := context.WithCancel(t.Context())
		var writer sync.WaitGroup
		writer.Go(func() { writeRandomly(writing, t, namespaces) })
		for i := range 20 {
			namespace := namespaces[1+i%5]
			f.manual.Remove(namespace)
			must(t, f.manual.Add(namespace))
			switch i {
			case 8:
				must(t, f.proxy.Set(fault))
			case 14:
				must(t, f.proxy.Set(testcluster.Pass))
			}
			time.Sleep(30 * time.Millisecond)
		}
		stopWriting()
		writer.Wait()
		for _, namespace := range namespaces {
			want, err := shared.Client.CoreV1().ConfigMaps(namespace).List(t.Context(), metav1.ListOptions{})
			must(t, err)
			patiently(t, func() error {
				held, err := view.List(namespace)
				versions := map[string]string{}
				for _, obj := range held {
					versions[obj.Name] = obj.ResourceVersion
				}
				for _, obj := range want.Items {
					err = errors.Join(err, differ("version of "+obj.Name, obj.ResourceVersion, versions[obj.Name]))
				}
				return errors.Join(err, differ("objects", len(want.Items), len(held)))
			})
		}
	}
}
