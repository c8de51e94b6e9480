// Package tenure runs informers and components for a set of Kubernetes
// namespaces, clusters or tenants that changes while the process lives. Label a
// namespace and they start; remove the label and nothing of them is left.
//
// The code is in the packages below this one:
//
//   - resolver says which keys are desired.
//   - lifecycle starts, retries and stops subscribers for them.
//   - informerset is the subscriber that caches Kubernetes objects.
//   - adapters fit these to other software. An operator starts with
//     adapters/controllerruntime, which is a module of its own.
//
// The manual is in the folder docs of the repository, and docs/guarantees.md says
// what the library promises.
package tenure
