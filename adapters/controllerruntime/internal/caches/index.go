package caches

import (
	"errors"
	"fmt"
	"strings"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/packed"
)

// AddIndexers takes controller-runtime's convention, in which a field's values
// begin with a namespace. Here each namespace has an index of its own.
func (inf *Informer) AddIndexers(indexers toolscache.Indexers) error {
	var errs []error
	for name, index := range indexers {
		errs = append(errs, inf.addIndex(name, withoutNamespaces(index)))
	}
	return errors.Join(errs...)
}

// withoutNamespaces drops the values that no field selector could ask for.
func withoutNamespaces(index toolscache.IndexFunc) client.IndexerFunc {
	if index == nil {
		return nil // for the View to refuse
	}
	return func(obj client.Object) (bare []string) {
		values, err := index(obj)
		if err != nil {
			panic(err) // as in client-go; the View makes it the error of the query
		}
		for _, value := range values {
			namespace, rest, ok := strings.Cut(value, "/")
			if ok && (namespace == obj.GetNamespace() || namespace == "__all_namespaces") {
				bare = append(bare, rest)
			}
		}
		return bare
	}
}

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
	if p := inf.parts.Load(); p != nil {
		if err := p.index(name, values); err != nil {
			return err
		}
	}
	inf.indexes.Store(name, values)
	return nil
}

// index adds an index to each part. One that spans namespaces gets it a second
// time, with the namespace in its values.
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
	return p.whole.view.AddIndex(namespaceIndex, func(obj client.Object) []string { return []string{obj.GetNamespace()} })
}

// No user's index can have a name that begins like these.
const inNamespace, namespaceIndex = "\x00in ", "\x00namespace"

func qualified(values client.IndexerFunc) client.IndexerFunc {
	return func(obj client.Object) (all []string) {
		for _, value := range values(obj) {
			all = append(all, obj.GetNamespace()+"/"+value)
		}
		return all
	}
}

func fieldIndex(field string) string { return "field:" + field }
