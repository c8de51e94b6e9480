// Package lifecycle runs subscribers for a set of keys that changes while the
// process lives. The usual key is a Kubernetes namespace, but the package
// knows nothing of Kubernetes.
//
// Register a [Subscriber] for each component, then call [Lifecycle.Run]. Keys
// come from a [Source], or from [Lifecycle.Add] and [Lifecycle.Remove]. A
// subscriber hands its goroutines and cleanups to a [Scope], so there is no
// remove function that could fail to mirror the add.
//
// # Guarantees
//
// A run is one life of a key. Numbers 8 and 9 are kept by the packages
// informerset and resolver.
//
//  1. Removal waits. When Remove returns nil, every goroutine of the key's
//     scopes has returned, every cleanup has run, and the Lifecycle holds no
//     memory for the key. If the caller's context ends first, the error names
//     who is still stopping, and the teardown goes on in plain view.
//  2. Runs never overlap. A run's cleanup ends before its successor starts,
//     and the successor inherits nothing. A new version replaces the run.
//  3. The latest change wins. Removal or a new version cancels a start in
//     flight at once. Nothing starts after shutdown begins.
//  4. Keys are isolated. One that fails, hangs or panics delays no other,
//     beyond the pacing of starts. User code never runs under a lock that a
//     call into the library needs, except the index and key functions whose
//     documentation says so.
//  5. Parallel, in order. Independent subscribers start side by side and stop
//     in reverse dependency order. A failure restarts that subscriber and its
//     dependants; the others stay up.
//  6. Failures heal. A failed start is rolled back and retried with jittered
//     backoff: first within 250 ms, at most 30 s apart. A failed cleanup is
//     retried too. A [Permanent] error waits for a new version or Resync.
//  7. A stop has a [Cause]. Shutdown and handover never look like removal, and
//     a tenant is [Gone] only on proof from the source that named it.
//  8. Unknown is not absent. Reading a key that is not watched, or not synced
//     yet, is a typed error: never NotFound, never an empty list. A source
//     says nothing until it has synced, and keeps its answer through an outage.
//  9. Every object gets a last event. Per key and kind, events come in order,
//     and only once the key's kinds have synced. Each object that a handler
//     was given ends with exactly one event: deleted, or left scope and why.
//     Shutdown sends none. A long backlog is coalesced for each object.
//  10. Status is true. Per key and subscriber it holds the phase, since when,
//     the failures, the next retry and the real error. A watch that breaks
//     after it synced marks the key Degraded and keeps its cache.
//  11. Idle is free. An idle key costs no goroutine and no timer, and one
//     change costs the same at any number of keys.
package lifecycle
