package shard

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Everything in this file is stored in the cluster, or must agree between the old
// and the new replicas of a rollout. A change needs a new format number.
const (
	format = "1"

	prefix            = "tenure.github.io/tenure-"
	labelGroup        = prefix + "group"
	labelRole         = prefix + "role"
	annotationFormat  = prefix + "format"
	annotationShards  = prefix + "shards"
	annotationLeaving = prefix + "leaving"

	roleShard  = "shard"
	roleMember = "member"
)

// shardLease returns the name of a shard's Lease.
func (o Options) shardLease(shard int) string { return fmt.Sprintf("%s-shard-%d", o.Name, shard) }

// memberLease returns the name of this replica's member Lease.
func (o Options) memberLease() string { return fmt.Sprintf("%s-member-%016x", o.Name, hash(o.Replica)) }

// stamp sets the labels and annotations that every Lease of the group has. It leaves any others
// alone.
func (o Options) stamp(meta *metav1.ObjectMeta, role string) {
	metav1.SetMetaDataLabel(meta, labelGroup, o.Name)
	metav1.SetMetaDataLabel(meta, labelRole, role)
	metav1.SetMetaDataAnnotation(meta, annotationFormat, format)
	metav1.SetMetaDataAnnotation(meta, annotationShards, strconv.Itoa(o.Shards))
}

func hash(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}

// shardOf returns the shard of a key that has been printed with %v.
func shardOf(key string, shards int) int {
	return int(hash(key) % uint64(shards)) //nolint:gosec // at most maxShards
}

// assign returns each shard's member, by rendezvous hashing with a cap: pairs of
// a shard and a member are taken in order of their hash, and no member gets more
// than one shard above any other. members must not be empty.
func assign(shards int, members []string) []string {
	type pair struct {
		weight uint64
		shard  int
		member string
	}
	pairs := make([]pair, 0, shards*len(members))
	for shard := range shards {
		for _, member := range members {
			weight := hash(strconv.Itoa(shard) + "/" + member)
			pairs = append(pairs, pair{weight: weight, shard: shard, member: member})
		}
	}
	slices.SortFunc(pairs, func(a, b pair) int {
		return cmp.Or(cmp.Compare(b.weight, a.weight), cmp.Compare(a.shard, b.shard), cmp.Compare(a.member, b.member))
	})
	owners := make([]string, shards)
	load := map[string]int{}
	share := shards / len(members) // every member gets this many
	spare := shards % len(members) // how many members may still get one more
	for _, p := range pairs {
		limit := share
		if spare > 0 {
			limit++
		}
		if owners[p.shard] != "" || load[p.member] >= limit {
			continue
		}
		if load[p.member] == share {
			spare--
		}
		owners[p.shard] = p.member
		load[p.member]++
	}
	return owners
}
