// Package revision reads resource versions as the revisions of etcd, to tell when a cluster
// has been restored from a snapshot.
package revision

import (
	"strconv"
	"time"
)

const (
	// leap is the least jump that is taken for a restore. A restore with --bump-revision moves the
	// revision far ahead, and no cluster makes this many writes between two bookmarks.
	leap = 100_000_000
	// fastestRate is more writes a second than any cluster keeps up until they amount to a leap.
	fastestRate = 5_000
	// Revisions from smallestTime on are timestamps, in microseconds or less, as a server with
	// other storage than etcd may use. Those leap all the time, and no count of writes comes near
	// them.
	smallestTime = 1_000_000_000_000_000
)

// Of returns a resource version as a revision. It returns zero, which stands for unknown, if the
// version is not a number.
func Of(version string) uint64 {
	revision, err := strconv.ParseUint(version, 10, 64)
	if err != nil {
		return 0
	}
	return revision
}

// IsBefore reports whether a is earlier than b. It reports false if either is unknown.
func IsBefore(a, b uint64) bool { return a > 0 && a < b }

// IsLeap reports whether a revision has moved further than a watch can have missed.
func IsLeap(from, to uint64) bool {
	areCounts := from > 0 && max(from, to) < smallestTime
	return areCounts && to >= from+leap
}

// A Sighting is a cluster's revision at one time. The zero value is none.
type Sighting struct {
	Revision uint64
	At       time.Time
}

// Now returns the Sighting of a revision that a server has just given, or none if that is unknown.
func Now(revision uint64) Sighting {
	if revision == 0 {
		return Sighting{}
	}
	return Sighting{Revision: revision, At: time.Now()}
}

// ShowsRestoreSince reports whether only a restore can have led from earlier to s.
func (s Sighting) ShowsRestoreSince(earlier Sighting) bool {
	return IsBefore(s.Revision, earlier.Revision) || s.HasLeaptSince(earlier)
}

// HasLeaptSince reports whether writes cannot have led from earlier to s in the time between.
func (s Sighting) HasLeaptSince(earlier Sighting) bool {
	mostWrites := fastestRate * s.At.Sub(earlier.At).Seconds()
	return IsLeap(earlier.Revision, s.Revision) && float64(s.Revision-earlier.Revision) > mostWrites
}
