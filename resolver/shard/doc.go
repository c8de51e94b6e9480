// Package shard splits another source's keys between replicas, on Kubernetes
// Leases and client-go's leader election.
//
// Keys hash to a fixed number of shards, each with a Lease. Every replica also
// renews a member Lease, and the shards go to the live members in equal shares.
// With one shard, this is plain leader election.
//
// A key runs on one replica at a time. A holder gives a Lease up only after the
// shard's keys have stopped, and one that cannot renew cancels them before the
// Lease can expire. They stop with lifecycle.CauseHandedOver.
//
// Leases are not fences. A process that is frozen, or a subscriber that ignores
// its context, can still act after another replica has taken its key. Writes that
// must never overlap need a check of their own, such as a resource version.
package shard
