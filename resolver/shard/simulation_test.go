package shard

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tenure/tenure/lifecycle"
)

var seeds = flag.Uint64("seeds", 10, "how many random histories to simulate")

// A seed fixes the events, but not client-go's jitter or the order of goroutines.
func TestRandomHistoriesNeverRunAKeyTwiceAndEndWithAllRunning(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			inGroup(t, func(g *group) {
				random := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // must repeat
				s := &simulation{group: g, random: random, flaky: map[*member]bool{}}
				s.shards = 1 + s.random.IntN(5)
				s.run()
			})
		})
	}
}

// A simulation plays random joins, exits and faults against a group.
type simulation struct {
	*group
	random  *rand.Rand
	shards  int
	members []*member
	// A member has either a bad connection or slow stops. Both at once is what
	// Leases do not guard against.
	flaky   map[*member]bool
	exiting sync.WaitGroup
}

func (s *simulation) run() {
	s.add()
	for step := range 40 {
		s.disturb(step)
		time.Sleep(s.upTo(6 * time.Second))
	}
	for _, m := range s.members {
		m.cutOff.Store(false)
		m.cannotList.Store(false)
		m.conn.Delay(0)
		for _, key := range s.keys {
			m.inner.Add(key, "")
		}
	}
	s.exiting.Wait()
	shares := make([]int, len(s.members))
	for shard := range s.shards {
		shares[shard%len(shares)]++
	}
	slices.Sort(shares)
	s.awaitShares(5*time.Minute, shares, s.members...)
	for _, m := range s.members {
		s.shutDown(m)
	}
	s.exiting.Wait()
}

func (s *simulation) upTo(limit time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(limit)))
}

func (s *simulation) add() {
	removal := lifecycle.RemovalStrategy(s.random.IntN(2))
	m := s.joinWith(s.shards, lifecycle.Options{Removal: removal, ShutdownTimeout: time.Hour})
	s.flaky[m] = s.random.IntN(2) == 0
	m.stopTime.Store(int64(s.upTo(2900 * time.Millisecond)))
	s.members = append(s.members, m)
}

func (s *simulation) shutDown(m *member) {
	s.exiting.Go(func() {
		if err := m.stop(); err != nil {
			s.Errorf("Run returned %v", err)
		}
	})
}

// disturb makes one random thing happen.
func (s *simulation) disturb(step int) {
	i := s.random.IntN(len(s.members))
	m := s.members[i]
	key := s.keys[s.random.IntN(keyCount)]
	switch event := s.random.IntN(10); {
	case event < 2 && len(s.members) < 4:
		s.add()
	case event < 3 && len(s.members) > 1:
		s.members = slices.Delete(s.members, i, i+1)
		s.shutDown(m)
	case event < 6: // only one member learns of it, as when watches lag
		for range 20 {
			key := s.keys[s.random.IntN(keyCount)]
			if s.random.IntN(2) == 0 {
				m.inner.Add(key, fmt.Sprint("step-", step))
			} else {
				m.inner.Remove(key, []lifecycle.Departure{lifecycle.Deselected, lifecycle.Deleted}[s.random.IntN(2)])
			}
		}
	case s.flaky[m]:
		m.cutOff.Store(event == 6)
		m.cannotList.Store(event == 7)
		m.conn.Delay(s.upTo(4*time.Second) * time.Duration(s.random.Int64N(2)))
	case event < 8:
		m.stopTime.Store(int64(s.upTo(30 * time.Second)))
	default:
		released := make(chan struct{})
		m.hung.Store(key, released)
		time.AfterFunc(s.upTo(90*time.Second), func() { close(released) })
	}
}
