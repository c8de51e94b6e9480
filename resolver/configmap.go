package resolver

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/namelist"
	"github.com/tenure/tenure/lifecycle"
)

// ConfigMap returns a source that desires the namespaces listed under key in the
// named ConfigMap, for sites that grant no ClusterRole. client is usually
// clientset.CoreV1().ConfigMaps(namespace), and needs the rights to list and
// watch that one object.
//
// Commas, semicolons and white space separate names. Quotes, duplicates and comments
// after # are ignored. A list that begins with a dash or a bracket must be valid YAML
// or JSON. No entry means all namespaces, so "" and * are invalid; use [Namespaces].
//
// An invalid name, a missing key or a deleted ConfigMap keeps the last good list,
// and shows in Health.SourceErr. So does a blank list: write [] to mean none.
// A lone null or map[], which templates print for an unset list, counts as blank;
// write "null" in quotes for a namespace of that name.
// Until there is a good list, the source has not synced.
//
// The source cannot see namespaces themselves, so one that is deleted and created
// again is not a new version, and lifecycle.TrackOnly retains an unlisted one
// until Lifecycle.Remove.
func ConfigMap(client listwatch.Client[*corev1.ConfigMapList], name, key string) lifecycle.Source[string] {
	return newSource("ConfigMap "+name, shape{}, func(ctx context.Context, node *claims.Node[string]) error {
		if client == nil || name == "" || key == "" {
			return errors.New("a ConfigMap source needs a client, the ConfigMap's name and a key in it")
		}
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			return fmt.Errorf("%q is not a valid name for a ConfigMap", name)
		}
		if len(validation.IsConfigMapKey(key)) > 0 {
			return fmt.Errorf("%q is not a valid key in a ConfigMap", key)
		}
		opts := listwatch.Options{Small: true, FieldSelector: selectName(name)}
		listwatch.Run(ctx, client, opts, &configMapWatch{node: node, name: name, key: key})
		return nil
	})
}

// A configMapWatch is the listwatch.Sink of ConfigMap.
type configMapWatch struct {
	node      *claims.Node[string]
	name, key string

	desired  []string // the last good list, sorted
	hasList  bool     // there has been a good list
	watching bool     // a watch has been opened at least once
	listErr  error    // why the ConfigMap, as it is now, gives no good list
	watchErr error    // why the watch is down
}

func (w *configMapWatch) Keep(obj runtime.Object) runtime.Object { return obj }

func (w *configMapWatch) Put(obj runtime.Object) {
	if configMap, ok := obj.(*corev1.ConfigMap); ok && configMap.Name == w.name {
		w.listErr = w.adopt(configMap)
		w.reportHealth()
	}
}

// adopt makes the ConfigMap's list the desired keys. If the list is not good, it changes nothing
// and says why.
func (w *configMapWatch) adopt(configMap *corev1.ConfigMap) error {
	if _, binary := configMap.BinaryData[w.key]; binary {
		return fmt.Errorf("the key %q is in binaryData; save the list as UTF-8", w.key)
	}
	text, ok := configMap.Data[w.key]
	if !ok {
		return fmt.Errorf("it has no key %q", w.key)
	}
	names, err := namelist.Parse(text)
	if err != nil {
		return err
	}
	// A blank list is refused at boot too, or a restart would accept the broken edit.
	if len(names) == 0 && !namelist.SaysNone(text) {
		return errors.New("the list is blank; write [] to mean no namespaces")
	}
	for _, name := range w.desired {
		if _, kept := slices.BinarySearch(names, name); !kept {
			w.node.Remove(name, claims.Deselected)
		}
	}
	for _, name := range names {
		if _, had := slices.BinarySearch(w.desired, name); !had {
			w.node.Add(name, "")
		}
	}
	w.desired = names
	w.hasList = true
	return nil
}

func (w *configMapWatch) Delete(obj runtime.Object) {
	if w.isOurs(obj) {
		w.Replace(nil)
	}
}

func (w *configMapWatch) Replace(objs []runtime.Object) {
	if i := slices.IndexFunc(objs, w.isOurs); i >= 0 {
		w.Put(objs[i])
		return
	}
	w.listErr = errors.New("it does not exist")
	w.reportHealth()
}

func (w *configMapWatch) Watching() {
	w.watching = true
	w.watchErr = nil
	w.reportHealth()
}

func (w *configMapWatch) Trouble(err error) {
	w.watchErr = err
	w.reportHealth()
}

// isOurs reports whether obj has the ConfigMap's name.
func (w *configMapWatch) isOurs(obj runtime.Object) bool {
	named, ok := obj.(metav1.Object)
	return ok && named.GetName() == w.name
}

// reportHealth passes the present errors on to the node. The source has synced once it has had both
// a good list and a watch.
func (w *configMapWatch) reportHealth() {
	err := errors.Join(w.listErr, w.watchErr)
	if err != nil {
		err = fmt.Errorf("ConfigMap %s: %w", w.name, err)
	}
	w.node.Report("", err)
	if w.hasList && w.watching {
		w.node.Synced()
	}
}
