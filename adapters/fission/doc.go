// Package fission has what the adapters for the Fission serverless platform
// share. They are in its subpackages, and none imports Fission.
//
// An adapter owns its watches, its lookups, the decisions that follow from its
// caches, its state per namespace and the order of teardown. Your program, the
// host, keeps pod specs, specialization, proxying and building. All adapters
// keep these rules:
//
//   - Register one on a lifecycle.Lifecycle, or drive it alone through its
//     [Driver].
//   - Host calls run inside the namespace's scope: the stop cancels their
//     context and waits for them. They come in order for each object, and one
//     that fails is retried unless its error is lifecycle.Permanent.
//   - A failing call or a malformed object marks the namespace Degraded, and
//     harms no other object.
//   - A stop frees memory and watches, and deletes nothing from the cluster.
//     The host is then told, with the cause, and decides.
package fission
