package statuspage

import (
	"slices"

	"github.com/tenure/tenure/internal/stacks"
	"github.com/tenure/tenure/lifecycle"
)

// A stack is where some of a key's goroutines stand.
type stack struct {
	Subscriber string `json:"subscriber"`
	Goroutines int    `json:"goroutines"`
	Frames     string `json:"frames"`
	// Stuck is false for a subscriber that only waits for its turn to stop.
	Stuck bool `json:"stuck"`
}

func stacksByKey() map[string][]stack {
	byKey := map[string][]stack{}
	for _, g := range stacks.Labelled() {
		if key, ok := g.Label(lifecycle.ProfileLabelKey); ok && g.Frames != "" {
			subscriber, _ := g.Label(lifecycle.ProfileLabelSubscriber)
			byKey[key] = append(byKey[key], stack{Subscriber: subscriber, Goroutines: g.Count, Frames: g.Frames})
		}
	}
	return byKey
}

func culpritsFirst(all []stack, subscribers []lifecycle.SubscriberStatus) []stack {
	var culprits, others []stack
	for _, s := range all {
		s.Stuck = slices.ContainsFunc(subscribers, func(sub lifecycle.SubscriberStatus) bool { return sub.Stuck && sub.Name == s.Subscriber })
		if s.Stuck {
			culprits = append(culprits, s)
		} else {
			others = append(others, s)
		}
	}
	return append(culprits, others...)
}
