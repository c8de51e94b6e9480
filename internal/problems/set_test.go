package problems_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/tenure/tenure/internal/problems"
)

func TestEverySnapshotKeepsWhatTheSetHeldThen(t *testing.T) {
	type snapshot struct {
		err  error
		held map[string]error
	}
	var (
		set       problems.Set
		all       []error
		snapshots []snapshot
	)
	held := map[string]error{}
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // seeded on purpose
	for i := range 400 {
		topic := strconv.Itoa(random.IntN(12))
		delete(held, topic)
		if random.IntN(3) > 0 {
			held[topic] = fmt.Errorf("error %d", i)
			all = append(all, held[topic])
		}
		set.Put(topic, held[topic])
		snapshots = append(snapshots, snapshot{set.Err(), maps.Clone(held)})
	}
	for i, s := range snapshots {
		found := 0
		for _, err := range all {
			if errors.Is(s.err, err) {
				found++
			}
		}
		for topic, err := range s.held {
			if !errors.Is(s.err, err) {
				t.Fatalf("snapshot %d lacks topic %s", i, topic)
			}
		}
		if found != len(s.held) {
			t.Fatalf("snapshot %d wraps %d errors, want %d", i, found, len(s.held))
		}
	}
}
