// Package fission has what the adapters for the Fission serverless platform
// share. They are in its subpackages, and none imports Fission.
//
// A [Process] runs components in the namespaces that have the label. A component is one
// of the six adapters, or a [Watcher] for a part of Fission that has none. Your program,
// the host, keeps its pod specs, address cache, reapers, proxy and builds. It gets
// listers from [Lister], events from [Handle], and runs its own work with [Driver.Do],
// [Driver.Go] and [Driver.Every]. All adapters keep these rules:
//
//   - Host calls are level-triggered. At each start and each change, the host is told
//     what is desired and what exists, and is asked to remove what nothing owns.
//   - They run inside the namespace's scope: the stop cancels their context and waits
//     for them. They come in order for each object, and one that fails is retried unless
//     its error is lifecycle.Permanent.
//   - A failing call or a malformed object marks the namespace Degraded, and
//     harms no other object.
//   - A stop frees memory and watches, and deletes nothing from the cluster.
//     The host is then told, with the cause, and decides.
package fission
