package resolver

import (
	"context"
	"slices"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/lifecycle"
)

// Static returns a source that always desires the given keys. An invalid one makes its Run fail
// before any is added.
func Static[K comparable](desired ...K) lifecycle.Source[K] {
	desired = slices.Clone(desired)
	return newSource("static keys", shape{}, func(_ context.Context, node *claims.Node[K]) error {
		for _, key := range desired {
			if err := keys.Check(key); err != nil {
				return err
			}
		}
		for _, key := range desired {
			node.Add(key, "")
		}
		node.Synced()
		return nil
	})
}
