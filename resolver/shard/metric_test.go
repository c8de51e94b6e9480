package shard

import (
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/tools/leaderelection"

	"github.com/tenure/tenure/internal/assert"
)

// A masterStatus is client-go's leader_election_master_status.
type masterStatus struct{ sync.Map }

func (m *masterStatus) NewLeaderMetric() leaderelection.LeaderMetric { return m }
func (m *masterStatus) On(name string)                               { m.Store(name, true) }
func (m *masterStatus) Off(name string)                              { m.Delete(name) }
func (m *masterStatus) SlowpathExercised(string)                     {}

func (m *masterStatus) leases() (count int) {
	for name := range m.Range {
		if strings.HasPrefix(name.(string), "app") {
			count++
		}
	}
	return count
}

// client-go takes only the first provider, so a test that runs twice needs the same.
var metric masterStatus

func TestAShardThatIsGivenUpNoLongerCountsAsLed(t *testing.T) {
	leaderelection.SetProvider(&metric)
	metric.Clear()
	inGroup(t, func(g *group) {
		m := g.join(4)
		time.Sleep(time.Minute + time.Second) // between two renewals
		assert.Equal(t, 4, metric.leases())
		assert.NoError(t, m.stop())
		assert.Equal(t, 0, metric.leases())
	})
}
