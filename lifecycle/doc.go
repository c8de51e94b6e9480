// Package lifecycle runs subscribers for a set of keys that changes while the
// process lives. The usual key is a Kubernetes namespace, but the package
// knows nothing of Kubernetes.
//
// Register a [Subscriber] for each component, then call [Lifecycle.Run]. Keys
// come from a [Source], or from [Lifecycle.Add] and [Lifecycle.Remove]. A
// subscriber hands its goroutines and cleanups to a [Scope], so there is no
// remove function that could fail to mirror the add.
//
// A run is one life of a key, from its start to its stop. A subscriber that
// fails is rolled back and retried, while other keys go on. Cleanups run at
// every stop, shutdown included, so ask [Gone] before you destroy a tenant's
// data.
//
// [Lifecycle.Status] reports on one key, and [Lifecycle.Health] on the whole.
// [Lifecycle.Observe] follows every change.
//
// What a program can rely on, and what it cannot, is in the [guarantees].
//
// [guarantees]: https://github.com/tenure/tenure/blob/main/docs/guarantees.md
package lifecycle
