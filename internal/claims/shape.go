package claims

import (
	"errors"
	"fmt"
)

// A Shape says which sources are within a source, so that a tree that cannot work is
// refused before it runs. A source of this module embeds one. A user's source has the
// zero Shape, so whatever it wraps is checked when that begins to run.
type Shape struct {
	offboards, shards int   // how many sources of each sort
	err               error // the first reason why they cannot work together
}

// shapeOfSource is promoted to the sources that embed a Shape, which is how ShapeOf finds it.
func (s Shape) shapeOfSource() Shape { return s }

// ShapeOf returns the Shape of the sources side by side.
func ShapeOf[S comparable](sources ...S) (sum Shape) {
	for _, source := range sources {
		if shaped, ok := any(source).(interface{ shapeOfSource() Shape }); ok {
			sum = sum.beside(shaped.shapeOfSource())
		}
	}
	return sum
}

var (
	errTwoOffboards = errors.New(
		"there are two offboard sources; one covers every key of its Lifecycle, wherever it stands")
	errOffboardInNest = errors.New("an offboard source is within a Nest; give the Nest to offboard.New instead")
	errShardsInShards = errors.New("a shard source is within another, so most keys would run on no replica")
	errTwoHolders     = errors.New(
		"offboarding needs one holder for each key, but there are several shard sources; " +
			"give their union to one shard.New")
)

// Refusal says why s cannot work, if it cannot.
func Refusal(s Shape) error {
	if s.err != nil {
		return fmt.Errorf("these sources cannot work together: %w", s.err)
	}
	return nil
}

// refuseIf returns s with the error why, if broken is true and s has no error yet.
func (s Shape) refuseIf(broken bool, why error) Shape {
	if broken && s.err == nil {
		s.err = why
	}
	return s
}

// beside returns the Shape of a tree that holds the sources of both s and other.
func (s Shape) beside(other Shape) Shape {
	s.offboards += other.offboards
	s.shards += other.shards
	s = s.refuseIf(other.err != nil, other.err)
	s = s.refuseIf(s.offboards > 1, errTwoOffboards)
	return s.refuseIf(s.offboards > 0 && s.shards > 1, errTwoHolders)
}

// Offboarded returns the Shape of an offboard source around s.
func Offboarded(s Shape) Shape { return s.beside(Shape{offboards: 1}) }

// Sharded returns the Shape of a shard source around s.
func Sharded(s Shape) Shape {
	return s.refuseIf(s.shards > 0, errShardsInShards).beside(Shape{shards: 1})
}

// Nested returns the Shape of a Nest with s as its outer or its inner source.
func Nested(s Shape) Shape { return s.refuseIf(s.offboards > 0, errOffboardInNest) }

// InnerRefusal says why a source of shape s cannot run for one outer key of the Nest n.
// The lock is held.
func (n *Node[K]) InnerRefusal(s Shape) error {
	s = Nested(s).refuseIf(s.shards > 0 && n.sharded, errShardsInShards)
	// Once the outer key has closed, nothing would say which replica holds its keys.
	s = s.refuseIf(s.shards > 0 && n.space.hasOffboarding(), errTwoHolders)
	return Refusal(s)
}

// Shard says that n, which has been given its slot, is a shard source. It fails if the
// tree cannot have one there.
func (n *Node[K]) Shard() error {
	n.space.Lock()
	defer n.space.Unlock()
	next := n.space.running.refuseIf(n.sharded, errShardsInShards).beside(Shape{shards: 1})
	if err := n.space.setShape(next); err != nil {
		return err
	}
	for within := range n.all {
		within.sharded = true
	}
	return nil
}

// setShape changes the tree's Shape, unless the new one cannot work.
func (t *tree) setShape(next Shape) error {
	err := Refusal(next)
	if err == nil {
		t.running = next
	}
	return err
}
