package router

import (
	"cmp"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/adapters/fission"
)

// An age orders triggers by creation, in the same way on every replica. Timestamps count
// whole seconds, and nothing else that is stored says which of two came first. A tie goes
// by the UID, which never changes and which no tenant can choose.
type age struct {
	second          int64
	namespace, name string
	uid             types.UID
}

func ageOf(object *fission.HTTPTrigger) age {
	return age{second: object.CreationTimestamp.Unix(), namespace: object.Namespace, name: object.Name, uid: object.UID}
}

func (a age) compare(b age) int {
	if a.second != b.second {
		return cmp.Compare(a.second, b.second)
	}
	return cmp.Or(
		compareNumerals(string(a.uid), string(b.uid)),
		cmp.Compare(a.namespace, b.namespace),
		cmp.Compare(a.name, b.name),
	)
}

// Before implements due.Moment.
func (a age) Before(b age) bool { return a.compare(b) < 0 }

// A stamp says when a trigger was created or edited. An edit has no timestamp, so resource
// versions order it. They are the same on every replica that sees it, and need no clock.
type stamp struct {
	age    age
	isEdit bool
	// version is the resource version of the edit. For a creation, it is the first version that
	// this replica saw.
	version string
	// sequence orders the claims that began without a write to their trigger, as when the Policy
	// allows one late. They come after the write that has the same version, whose sequence is zero.
	sequence int
}

// before orders two creations by their age. If either stamp is of an edit, it orders them by
// resource version.
func (s stamp) before(other stamp) bool {
	if !s.isEdit && !other.isEdit {
		return s.age.Before(other.age)
	}
	order := cmp.Or(
		compareNumerals(s.version, other.version),
		cmp.Compare(s.sequence, other.sequence),
		trueFirst(other.isEdit, s.isEdit),
		s.age.compare(other.age),
	)
	return order < 0
}

// compareNumerals compares numbers that are written out, as resource versions are.
func compareNumerals(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

// A span holds the bounds of a set of stamps, both by age and by resource version, because stamps
// are compared in either way. It can show that all of them are after those of another span.
type span struct {
	isSet                         bool
	oldest, youngest              age
	lowestVersion, highestVersion string
	hasEdit                       bool
}

// include widens s to cover st.
func (s *span) include(st stamp) {
	if !s.isSet || st.age.Before(s.oldest) {
		s.oldest = st.age
	}
	if !s.isSet || s.youngest.Before(st.age) {
		s.youngest = st.age
	}
	if !s.isSet || compareNumerals(st.version, s.lowestVersion) < 0 {
		s.lowestVersion = st.version
	}
	if !s.isSet || compareNumerals(st.version, s.highestVersion) > 0 {
		s.highestVersion = st.version
	}
	s.hasEdit = s.hasEdit || st.isEdit
	s.isSet = true
}

// mayPrecede reports whether one of s's stamps may be before one of other's.
func (s span) mayPrecede(other span) bool {
	if s.oldest.Before(other.youngest) {
		return true
	}
	hasEdit := s.hasEdit || other.hasEdit
	return hasEdit && compareNumerals(s.lowestVersion, other.highestVersion) <= 0
}
