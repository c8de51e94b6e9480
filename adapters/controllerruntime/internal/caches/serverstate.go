package caches

import (
	"context"
	"strconv"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A serverState is what the server says about one object.
type serverState struct {
	// isFound says that the object exists, and that the selectors accept it.
	isFound bool
	// revision is the object's, or else that of the answer.
	revision uint64
}

// stateOnServer asks the server about one object. It uses a list, so that it needs no more rights than
// the cache has.
func (c Collection) stateOnServer(ctx context.Context, name string) (serverState, error) {
	list, err := c.parts.requests.list(ctx, c.namespace, selectorsNaming(c.part.config, name))
	if err != nil {
		return serverState{}, err
	}
	listMeta, err := meta.ListAccessor(list)
	if err != nil {
		return serverState{}, err
	}
	state := serverState{revision: revisionOf(listMeta.GetResourceVersion())}
	err = meta.EachListItem(list, func(item runtime.Object) error {
		// The name is checked again, because not every server knows field selectors.
		if obj, ok := item.(client.Object); ok && obj.GetName() == name {
			state = serverState{isFound: true, revision: revisionOf(obj.GetResourceVersion())}
		}
		return nil
	})
	return state, err
}

// revisionOf parses a resource version. It returns zero for one that is not a number.
func revisionOf(version string) uint64 {
	revision, _ := strconv.ParseUint(version, 10, 64)
	return revision
}
