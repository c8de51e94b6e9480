package offboard

import (
	"context"
	"slices"
	"time"

	"github.com/tenure/tenure/resolver/internal/inner"
)

// A tenant is all that is known of one key. The offboarder's mu guards it.
type tenant[K comparable] struct {
	key  K
	name string // of its record

	// From the source.
	wanted  bool
	version string
	left    Reason   // empty unless the source has said that it left
	seen    []string // versions that the source has had, or that were recorded before it began

	// handedOver says that the source cannot serve it for now.
	handedOver bool

	record  *record // as last read; nil for none
	offered bool

	// Only while this replica holds the key.
	held         bool
	started      bool
	runVersion   string
	owed         *record       // a departure that has stopped the key, and is not finished
	awaited      func()        // closes the channel of the source's Remove
	ended        chan struct{} // that channel
	problem      error
	worker       *worker
	deselectedAt time.Time
	doubtedSince time.Time
}

// A worker is the goroutine of one key, which it has only while there is work.
type worker struct {
	cancel    context.CancelFunc // at a handover
	interrupt context.CancelFunc // ends a drain or a backoff, when the source has news
	done      chan struct{}
}

// matches treats versions as a Lifecycle does.
func matches(a, b string) bool { return a == "" || b == "" || a == b }

func (t *tenant[K]) hasSeen(version string) bool {
	return slices.ContainsFunc(t.seen, func(seen string) bool { return matches(seen, version) })
}

// isRecorded reports whether the record is what a wanted key's should be.
func (t *tenant[K]) isRecorded() bool {
	return t.record != nil && t.record.state == serving && (t.version == "" || t.record.version == t.version)
}

func (t *tenant[K]) hasWork() bool {
	return t.owed != nil || t.wanted && !t.isRecorded() || !t.wanted && (t.record != nil || t.started)
}

func (o *offboarder[K]) tenant(key K) *tenant[K] {
	t := o.tenants[key]
	if t == nil {
		t = &tenant[K]{key: key, name: recordName(o.opts.Name, key)}
		o.tenants[key], o.byName[t.name] = t, t
	}
	return t
}

// change edits key's tenant under mu, and then offers or withdraws the key.
func (o *offboarder[K]) change(key K, edit func(*tenant[K])) {
	o.offering.Lock()
	defer o.offering.Unlock()
	o.mu.Lock()
	t := o.tenant(key)
	edit(t)
	o.review(t)
	was := t.offered
	is := t.wanted || t.record != nil || t.started || t.worker != nil
	if t.offered = is; !is {
		delete(o.tenants, key)
		delete(o.byName, t.name)
	}
	o.mu.Unlock()
	switch {
	case is && !was:
		o.offers.Add(key, "")
	case was && !is:
		o.offers.Remove(key, inner.Withdrawn)
	}
}
