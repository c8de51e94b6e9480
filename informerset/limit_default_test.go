package informerset

import (
	"math"
	"testing"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/tenure/tenure/internal/assert"
)

func TestTheDefaultLimitIsAThirdOfASmallContainer(t *testing.T) {
	for container, want := range map[uint64]int64{
		1 << 20:        1 << 20,
		128 << 20:      42 << 20,
		3 << 30:        1 << 30,
		64 << 30:       1 << 30,
		math.MaxUint64: 1 << 30,
	} {
		assert.Equal(t, want, defaultMaxBytes(memlimit.Limit(container)))
	}
	assert.Equal(t, 1<<30, defaultMaxBytes(func() (uint64, error) { return 0, memlimit.ErrNoLimit }))
}
