// Package rank lets a Set order its keys' first requests as the Lifecycle orders starts.
package rank

import "context"

// A Rank puts keys with fewer failures in a row first, and among first attempts the
// greatest Added, which is the newest key.
type Rank struct {
	Failures int
	Added    uint64
}

// Key is what a scope's context answers with its Rank.
type Key struct{}

// Of returns the Rank of the scope behind ctx.
func Of(ctx context.Context) Rank {
	r, _ := ctx.Value(Key{}).(Rank)
	return r
}
