package informerset

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/listwatch"
)

// ClusterWide feeds a View from one watch on all namespaces, and so needs a
// ClusterRole. It takes the same arguments as [Reflector], and calls clientFor
// with "" too. A key is a namespace. The objects of other namespaces, and those that have
// none, are dropped before Transform sees them.
//
// The watch runs from the first key's start to the last key's stop. A key that joins it lists
// its own namespace. When many need a list together, as at boot or after the watch has expired,
// they share one list of all namespaces if that is cheaper.
func ClusterWide[K ~string, T metav1.Object, L runtime.Object, C Client[L]](
	clientFor func(namespace K) C, opts FeedOptions[T],
) Feed[K, T] {
	server := hubServer[K, T]{
		watch: func(ctx context.Context, opts listwatch.Options, w *sharedWatch[K, T]) {
			client := clientFor(metav1.NamespaceAll)
			w.noteRate(listwatch.RateOf[L](client))
			listwatch.Run[L](ctx, client, opts, w)
		},
		list: func(ctx context.Context, namespace string, opts listwatch.Options, l *listing[K, T]) {
			listwatch.List[L](ctx, clientFor(K(namespace)), opts, l)
		},
	}
	newFeeder := func(v *View[K, T]) feeder[K, T] {
		h := &hub[K, T]{view: v, server: server, loopOptions: opts.loopOptions()}
		return feeder[K, T]{attach: h.attach, detach: h.detach, pulse: &h.pulse}
	}
	return Feed[K, T]{
		opts:      opts,
		mode:      "cluster-wide",
		clients:   identify[K, L](clientFor),
		err:       requireArguments(clientFor != nil),
		newFeeder: newFeeder,
	}
}

// A hubServer makes a hub's requests, so that the hub need not know the types of the Feed's clients.
type hubServer[K ~string, T metav1.Object] struct {
	// watch feeds w from all namespaces, and blocks until ctx ends.
	watch func(ctx context.Context, opts listwatch.Options, w *sharedWatch[K, T])
	// list blocks until l has received a whole list of namespace, or ctx ends.
	list func(ctx context.Context, namespace string, opts listwatch.Options, l *listing[K, T])
}
