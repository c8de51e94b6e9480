package problems

import (
	"hash/crc32"
	"slices"
	"time"
)

const (
	remembered = 8  // texts, since a retry may fail in one of several ways
	freeLines  = 10 // after these, the gap between lines doubles from a second
	longestGap = 2 * time.Hour
)

// A Damper decides which news of one thing's trouble is worth a log line. The
// zero value is ready to use.
type Damper struct {
	logged []uint32 // checksums of the latest texts since it last healed
	lines  int
	last   time.Time
}

// Failed reports whether to log err: it is news, and such news has not been
// coming too fast. It calls user code.
func (d *Damper) Failed(err error) bool {
	sum, quiet := crc32.ChecksumIEEE([]byte(Clip(err, 2*MaxText))), time.Since(d.last)
	if quiet > 2*longestGap {
		d.lines = 0
	}
	tooSoon := d.lines >= freeLines && quiet < min(time.Second<<min(d.lines-freeLines, 16), longestGap)
	if tooSoon || slices.Contains(d.logged, sum) {
		return false
	}
	d.logged = append(d.logged[max(0, len(d.logged)-remembered+1):], sum)
	d.lines, d.last = d.lines+1, time.Now()
	return true
}

// Healed reports whether to log the recovery: the last line was of a failure.
func (d *Damper) Healed() bool {
	failed := d.logged != nil
	d.logged = nil
	return failed
}
