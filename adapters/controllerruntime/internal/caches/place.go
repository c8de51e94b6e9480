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

// isWatched is false for a namespace that is no tenant here, once it has stopped. One that becomes
// a tenant later gets a list that is later too.
func (c Collection) isWatched() bool {
	switch {
	case c.informer.IsStopped() || c.informer.parts.Load() != c.parts:
		return false
	case c.part.key != "" || c.part.readError(c.key()) == nil:
		return true
	}
	return c.informer.cache.group.lifecycle.Desire(c.namespace) == lifecycle.Desired
}

func (c Collection) revision() uint64 { return c.part.view.Revision(c.key()) }

// held returns nil for an object that the store lacks, and an error if that cannot be read.
func (c Collection) cached(name string) (client.Object, error) {
	obj, err := c.part.view.Get(c.key(), c.part.nameOf(c.namespace, name))
	if err == nil || apierrors.IsNotFound(err) {
		return obj, nil
	}
	return nil, c.part.readError(c.key()) // that is nil for a malformed object
}

// A sighting is the server's answer about one object.
type serverState struct {
	// isFound says that the object exists, and that the selectors accept it.
	isFound bool
	// revision is the object's, or else that of the answer.
	revision uint64
}

// ask needs only the right to list, as the cache does.
func (c Collection) ask(ctx context.Context, name string) (answer serverState, err error) {
	list, err := c.parts.requests.list(ctx, c.namespace, selectorsNaming(c.part.config, name))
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
			answer = serverState{isFound: true, revision: revisionOf(obj.GetResourceVersion())}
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
