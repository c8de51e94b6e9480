package lifecycle

import (
	"fmt"

	"github.com/tenure/tenure/internal/problems"
)

// holdups are what keys keep from being done. The zero value has none.
type holdups[K comparable] struct {
	byKey map[K]*problems.Set
	all   problems.Set
}

func (h *holdups[K]) of(key K) error {
	if own := h.byKey[key]; own != nil {
		return own.Err()
	}
	return nil
}

// ReportHoldup says that key keeps work which spans all keys from being done, as a tenant that
// cannot be read does to a list of all tenants' objects. It shows in the key's Status, in Health
// and in the log. work names it, and holds one error for each key, until nil clears that. The
// key's stop clears nothing, because the work may well be waiting for its next run.
func (l *Lifecycle[K]) ReportHoldup(key K, work string, err error) {
	name := fmt.Sprint(key)
	err = problems.Keep(err)
	topic := name + " holds up " + work

	l.lock()
	defer l.advanceAndUnlock()
	h := &l.holdups
	if !h.all.Put(topic, err) {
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
	if err != nil || own.Len() == 0 {
		l.logHoldup(name, problems.About(work, err))
	}
}
