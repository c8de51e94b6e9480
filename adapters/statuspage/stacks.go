package statuspage

import (
	"slices"

	"github.com/tenure/tenure/internal/stacks"
	"github.com/tenure/tenure/lifecycle"
)

// A stack is the call stack that some of a key's goroutines have in common.
type stack struct {
	Subscriber string `json:"subscriber"`
	Goroutines int    `json:"goroutines"`
	Frames     string `json:"frames"`
	// Stuck is false for a subscriber that only waits for its turn to stop.
	Stuck bool `json:"stuck"`
}

// stacksByKey takes a goroutine profile, and groups it by the key in each goroutine's labels.
func stacksByKey() map[string][]stack {
	byKey := map[string][]stack{}
	for _, g := range stacks.Labelled() {
		key, ok := g.Label(lifecycle.ProfileLabelKey)
		if ok && g.Frames != "" {
			subscriber, _ := g.Label(lifecycle.ProfileLabelSubscriber)
			byKey[key] = append(byKey[key], stack{Subscriber: subscriber, Goroutines: g.Count, Frames: g.Frames})
		}
	}
	return byKey
}

// stuckFirst marks the stacks of the subscribers that are stuck, and puts them before the others.
func stuckFirst(all []stack, subscribers []lifecycle.SubscriberStatus) []stack {
	var stuck, others []stack
	for _, s := range all {
		s.Stuck = slices.ContainsFunc(subscribers, func(sub lifecycle.SubscriberStatus) bool {
			return sub.Stuck && sub.Name == s.Subscriber
		})
		if s.Stuck {
			stuck = append(stuck, s)
		} else {
			others = append(others, s)
		}
	}
	return append(stuck, others...)
}
