package caches

import (
	"context"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/lifecycle"
)

// A place is where a part holds the objects of one namespace.
type place struct {
	informer  *Informer
	parts     *parts
	part      *part
	namespace string
}

// String names the place in status.
func (p place) String() string {
	if p.namespace == "" {
		return p.part.resource
	}
	return p.part.resource + " in " + p.namespace
}

// key returns the View's key.
func (p place) key() string {
	_, key := p.parts.locate(p.namespace)
	return key
}

func (p place) object(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: p.namespace, Name: name}
}

// isWatched is false for a namespace that is no tenant here, once it has stopped. One that becomes
// a tenant later gets a list that is later too.
func (p place) isWatched() bool {
	switch {
	case p.informer.IsStopped() || p.informer.parts.Load() != p.parts:
		return false
	case p.part.key != "" || p.part.whyUnread(p.key()) == nil:
		return true
	}
	return p.informer.cache.group.lifecycle.Desire(p.namespace) == lifecycle.Desired
}

func (p place) revision() uint64 { return p.part.view.Revision(p.key()) }

// held returns nil for an object that the store lacks, and an error if that cannot be read.
func (p place) held(name string) (client.Object, error) {
	obj, err := p.part.view.Get(p.key(), p.part.nameOf(p.namespace, name))
	if err == nil || apierrors.IsNotFound(err) {
		return obj, nil
	}
	return nil, p.part.whyUnread(p.key()) // that is nil for a malformed object
}

// A sighting is the server's answer about one object.
type sighting struct {
	// isFound says that the object exists, and that the selectors accept it.
	isFound bool
	// revision is the object's, or else that of the answer.
	revision uint64
}

// ask needs only the right to list, as the cache does.
func (p place) ask(ctx context.Context, name string) (answer sighting, err error) {
	list, err := p.parts.requests.list(ctx, p.namespace, selectorsNaming(p.part.config, name))
	if err != nil {
		return answer, err
	}
	about, err := meta.ListAccessor(list)
	if err != nil {
		return answer, err
	}
	answer.revision = revisionOf(about.GetResourceVersion())
	err = meta.EachListItem(list, func(item runtime.Object) error {
		if obj, ok := item.(client.Object); ok && obj.GetName() == name { // not every server knows field selectors
			answer = sighting{isFound: true, revision: revisionOf(obj.GetResourceVersion())}
		}
		return nil
	})
	return answer, err
}

// revisionOf is zero for a version that is not a number.
func revisionOf(version string) uint64 {
	revision, _ := strconv.ParseUint(version, 10, 64)
	return revision
}
