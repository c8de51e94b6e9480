// Package informerset caches Kubernetes objects for a changing set of keys.
//
// A [Set] is a lifecycle.Subscriber: it starts a key's watches, is up once they
// have synced, and leaves nothing of them when the key stops. It also works
// alone, through [Set.Add], [Set.Remove] and [Set.Close]. [Watch] declares a
// kind on a Set and returns its [View], which serves the objects and events of all keys.
//
// What fills a View is its [Feed]:
//
//   - [Reflector]: one watch per key and kind. It needs a Role per namespace.
//   - [FromFactory] and [FromInformer]: your own informers, one set per key.
//   - [ClusterWide]: one watch per kind for all keys. It needs a ClusterRole.
//   - [FromFunc]: a function of your own.
//
// A key of type string is a namespace, and must be a valid name for one. Give
// other keys, such as clusters, a type of their own.
//
// Objects are shared with other readers and must not be changed. What reads and
// handlers can rely on is in the [guarantees].
//
// [guarantees]: https://github.com/tenure/tenure/blob/main/docs/guarantees.md
package informerset
