package shard

import (
	"context"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
)

func TestBadOptionsAreNamed(t *testing.T) {
	for text, spoil := range map[string]func(*Options){
		"Options.Namespace":     func(o *Options) { o.Namespace = "" },
		"Options.Name":          func(o *Options) { o.Name = "My App" },
		"Options.Shards":        func(o *Options) { o.Shards = 0 },
		"Options.RetryPeriod":   func(o *Options) { o.RetryPeriod = -1 },
		"Options.RenewDeadline": func(o *Options) { o.RenewDeadline = time.Second },
		"Options.LeaseDuration": func(o *Options) { o.LeaseDuration = 12 * time.Second },
	} {
		opts := Options{Namespace: "system", Name: "app", Shards: 4}
		spoil(&opts)
		_, err := New(unusedConfig(), resolver.Static("a"), opts)
		assert.ErrorContains(t, err, text)
	}
}

func TestShardsThatCannotWorkAreRefusedWhenTheyAreBuilt(t *testing.T) {
	sharded := func(inner lifecycle.Source[string]) (lifecycle.Source[string], error) {
		return New(unusedConfig(), inner, Options{Namespace: "system", Name: "app", Shards: 2})
	}
	one, err := sharded(resolver.Static("a"))
	assert.NoError(t, err)
	two, err := sharded(resolver.Static("b"))
	assert.NoError(t, err)

	_, err = sharded(resolver.Except(resolver.New(one), resolver.Static("c")))
	assert.ErrorContains(t, err, "within another")
	drain := func(context.Context, string) error { return nil }
	_, err = offboard.New(resolver.New(one, two), offboard.Options[string]{Drain: drain})
	assert.ErrorContains(t, err, "give their union to one shard.New")
}

func TestRemovalAndNewVersionsPassThrough(t *testing.T) {
	inGroup(t, func(g *group) {
		a := g.join(2)
		<-a.inner.Remove(g.keys[0], lifecycle.Deleted)
		a.inner.Add(g.keys[1], "v2")
		_, causes := g.counts()
		assert.Equal(g, map[lifecycle.Cause]int{lifecycle.CauseRemoved: 1, lifecycle.CauseReplaced: 1}, causes)
	})
}
