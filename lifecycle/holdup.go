package lifecycle

import (
	"fmt"

	"github.com/tenure/tenure/internal/problems"
)

// holdups has the errors that were given to ReportHoldup. Each is in two sets, so that neither Status
// nor Health has to go through the others. The zero value has none.
type holdups[K comparable] struct {
	byKey map[K]*problems.Set // for Status, by the name of the work; only keys that have some
	all   problems.Set        // for Health, by the names of the key and the work
}

// of returns key's holdups as one error, or nil.
func (h *holdups[K]) of(key K) error {
	if own := h.byKey[key]; own != nil {
		return own.Err()
	}
	return nil
}

// ReportHoldup says that key keeps work which spans all keys from being done, as a tenant that
// cannot be read does to a list of all tenants' objects. It shows in the key's Status, in Health
// and in the log. work is a name for what is held up. Each pair of key and work holds one error,
// until a nil err clears it. The key's stop clears nothing, because the work may well be waiting
// for its next run.
func (l *Lifecycle[K]) ReportHoldup(key K, work string, err error) {
	// Printing the key and the error calls user code, so that comes before the lock.
	name := fmt.Sprint(key)
	err = problems.Keep(err)
	topic := name + " holds up " + work

	l.lock()
	defer l.advanceAndUnlock()
	h := &l.holdups
	changed := h.all.Put(topic, err)
	if !changed {
		return
	}
	if h.byKey == nil {
		h.byKey = map[K]*problems.Set{}
	}
	if h.byKey[key] == nil {
		h.byKey[key] = &problems.Set{}
	}
	own := h.byKey[key]
	own.Put(work, err)
	if own.Len() == 0 {
		delete(h.byKey, key)
	}
	// A recovery is logged only once the key's last holdup has gone.
	if err != nil || own.Len() == 0 {
		l.logHoldup(name, problems.About(work, err))
	}
}
