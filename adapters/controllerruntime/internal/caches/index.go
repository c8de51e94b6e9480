package caches

import (
	"errors"
	"fmt"
	"strings"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/packed"
)

// AddIndexers implements cache.Informer. It expects controller-runtime's convention, in which each
// value of a field's index begins with a namespace.
func (inf *Informer) AddIndexers(indexers toolscache.Indexers) error {
	var errs []error
	for name, index := range indexers {
		errs = append(errs, inf.addIndex(name, withoutNamespaces(index)))
	}
	return errors.Join(errs...)
}

// withoutNamespaces takes the namespace off each value of index, because here each namespace has an
// index of its own. It drops the values that no field selector could ask for.
func withoutNamespaces(index toolscache.IndexFunc) client.IndexerFunc {
	if index == nil {
		// addIndex refuses a nil function.
		return nil
	}
	return func(obj client.Object) (bare []string) {
		values, err := index(obj)
		if err != nil {
			// client-go panics too. The View recovers, and makes it the error of the query.
			panic(err)
		}
		for _, value := range values {
			namespace, rest, ok := strings.Cut(value, "/")
			isReachable := namespace == obj.GetNamespace() || namespace == "__all_namespaces"
			if ok && isReachable {
				bare = append(bare, rest)
			}
		}
		return bare
	}
}

// addIndex adds an index to the kind's Views, and keeps it for those that are installed later.
func (inf *Informer) addIndex(name string, values client.IndexerFunc) error {
	if inf.IsStopped() {
		return inf.stoppedError()
	}
	if name == "" || values == nil {
		return fmt.Errorf("controllerruntime: an index of %s needs a name and a function", inf.id.gvk.Kind)
	}
	inf.mu.Lock()
	defer inf.mu.Unlock()
	if _, taken := inf.indexes.Load(name); taken {
		return fmt.Errorf("controllerruntime: indexer conflict: duplicate index %q of %s", name, inf.id.gvk.Kind)
	}
	if parts := inf.parts.Load(); parts != nil {
		if err := parts.index(name, values); err != nil {
			return err
		}
	}
	inf.indexes.Store(name, values)
	return nil
}

// index adds an index to each part. ofWhole gets unpacked objects. A part that spans namespaces gets
// the index a second time, with the namespace in its values.
func (p *partSet) index(name string, ofWhole client.IndexerFunc) (err error) {
	values := func(obj client.Object) []string { return ofWhole(packed.Share(obj)) }
	for _, part := range p.all {
		err = errors.Join(err, part.view.AddIndex(name, values))
		if part.spanning {
			err = errors.Join(err, part.view.AddIndex(inNamespace+name, qualified(values)))
		}
	}
	return err
}

// indexNamespaces lets a part that spans namespaces list one of them.
func (p *partSet) indexNamespaces() error {
	if p.whole == nil || !p.whole.spanning {
		return nil
	}
	return p.whole.view.AddIndex(namespaceIndex, func(obj client.Object) []string {
		return []string{obj.GetNamespace()}
	})
}

// These name the indexes of a part that spans namespaces. They begin with a NUL, so that they clash
// with no index of the user's.
const (
	inNamespace    = "\x00in " // the prefix of an index whose values are qualified
	namespaceIndex = "\x00namespace"
)

// qualified puts the object's namespace in front of each value.
func qualified(values client.IndexerFunc) client.IndexerFunc {
	return func(obj client.Object) (all []string) {
		for _, value := range values(obj) {
			all = append(all, obj.GetNamespace()+"/"+value)
		}
		return all
	}
}

// fieldIndex returns the name of a field's index, as in controller-runtime.
func fieldIndex(field string) string { return "field:" + field }
