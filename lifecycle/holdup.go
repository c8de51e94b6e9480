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

// put replaces or clears the error of one key and work, and reports whether that changed anything.
// name is the key as it prints. The key's own set decides, because two keys may print alike. Such keys
// share a topic in h.all, which has the latest change of either.
func (h *holdups[K]) put(key K, name, work string, err error) (changed bool) {
	own := h.byKey[key]
	if own == nil {
		own = &problems.Set{}
	}
	changed = own.Put(work, err)
	if !changed {
		return false
	}
	h.all.Put(name+" holds up "+work, err)
	if own.Len() == 0 {
		delete(h.byKey, key)
		return true
	}
	if h.byKey == nil {
		h.byKey = map[K]*problems.Set{}
	}
	h.byKey[key] = own
	return true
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

	l.lock()
	defer l.advanceAndUnlock()
	changed := l.holdups.put(key, name, work, err)
	if !changed {
		return
	}
	// A recovery is logged only once the key's last holdup has gone.
	if err != nil || l.holdups.byKey[key] == nil {
		l.logHoldup(name, problems.About(work, err))
	}
}
