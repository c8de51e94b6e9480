package claims

import (
	"context"
	"time"

	"github.com/tenure/tenure/internal/revision"
)

// A State is how far a key's departure has come.
type State uint8

const (
	// Serving means that no departure has been recorded.
	Serving State = iota
	// Draining means that the key has been deselected, and runs on until its drain ends.
	Draining
	// Departed means that the key has been told to stop, and that its callback is due.
	Departed
)

// Contents are what a Record stores.
type Contents struct {
	Identity Identity
	// Seen is a revision of the holder's cluster at which that had the holder.
	Seen  revision.Sighting
	State State
	// Since is when the drain began.
	Since time.Time
	// Gone says that a Departed key's holder is proven to be gone, and Replaced that the
	// key has another.
	Gone, Replaced bool
	// DrainTimedOut says that the drain did not finish, and DrainSkipped that it could
	// not be run.
	DrainTimedOut, DrainSkipped bool
	// NeverServed says that the key is known never to have been up.
	NeverServed bool
	// Predates says that a NeverServed key was there before the first record, and so may have been
	// up then.
	Predates bool
	// Unserved names, with spaces between, the parts of the tenant that have never been served.
	Unserved string
	// Lost says that the key's last record vanished as the key was deselected, or that its
	// holder vanished in a restore of etcd.
	Lost bool
}

// A Record is the Contents of one key, and what the store knows about them.
type Record struct {
	Contents
	// Revision changes whenever the stored record does. It is zero if there is none.
	Revision uint64
	// Volatile says that the record is kept in this process alone.
	Volatile bool
	// Outdated says that the stored object lacks something, such as its own UID or its label. It
	// should be written again, even if its Contents are right.
	Outdated bool
	// Restored says that the stored object has come back from a backup or a snapshot of etcd.
	Restored bool
	// Confirmed says that someone has released its departure from a hold.
	Confirmed bool
}

// An Origin says how the store learned of a Record.
type Origin uint8

const (
	// Watched means that the watch or its list brought the record, which may lag behind another
	// replica's writes.
	Watched Origin = iota
	// Read means that the server has just answered a request for the record, or left it out of a
	// list.
	Read
	// Written means that the record is the outcome of this replica's own Save or Erase.
	Written
)

// A Store keeps the records. Its methods that take a context block, and give what they
// learn to the Ledger before they return. Save and Erase change nothing, and return nil,
// if the record is no longer at the given revision. The Lifecycle makes one call at a
// time for each key.
type Store[K comparable] interface {
	Read(ctx context.Context, key K) error
	Save(ctx context.Context, key K, revision uint64, contents Contents) error
	Erase(ctx context.Context, key K, revision uint64) error
	// ConfirmCommand returns the command that confirms key's departure, and
	// ConfirmAllCommand the one that confirms all. They run under the lock.
	ConfirmCommand(key K) string
	ConfirmAllCommand() string
}

// Steps are what an offboard source gives the Lifecycle. Drain or Departed may be nil. Those two
// and the durations come from offboard.Options, with the defaults filled in.
type Steps[K comparable] struct {
	Store Store[K]
	// Volatile says that the Store keeps its records in this process alone.
	Volatile     bool
	GracePeriod  time.Duration
	DrainTimeout time.Duration
	Drain        func(ctx context.Context, key K) error
	Departed     func(ctx context.Context, key K, contents Contents) error
}

// A Ledger is the Lifecycle as a Store sees it. Its methods take the lock.
type Ledger[K comparable] interface {
	// Found replaces key's record. A nil record means that it has none.
	Found(key K, record *Record, origin Origin)
	// Listed says that every record that existed at the outset has been found.
	Listed()
}

// Offboard gives steps to the Lifecycle, for all of its keys. It fails if the tree
// cannot have an offboard source at n.
func (n *Node[K]) Offboard(steps Steps[K]) (Ledger[K], error) {
	s := n.space
	s.Lock()
	defer s.Unlock()
	next := Offboarded(s.running).refuseIf(s.offboard == nil, errOffboardInNest)
	if err := s.setShape(next); err != nil {
		return nil, err
	}
	return ledger[K]{Ledger: s.offboard(steps), listed: s.recordsListed}, nil
}

// A ledger wraps the Lifecycle's Ledger, to release the sources that wait in AwaitRecords.
type ledger[K comparable] struct {
	Ledger[K]
	listed chan struct{}
}

func (l ledger[K]) Listed() {
	l.Ledger.Listed()
	close(l.listed)
}

// AwaitRecords blocks until a source of the given shape may run in the slot, and reports
// false if ctx ends first. With offboarding, the records are listed first, so that what
// a source says is never older than they are.
func (n *Node[K]) AwaitRecords(ctx context.Context, shape Shape) bool {
	n.space.Lock()
	listed := n.space.recordsListed
	n.space.Unlock()
	if listed == nil || shape.offboards > 0 {
		return true
	}
	n.setAwaitsRecords(true)
	defer n.setAwaitsRecords(false)
	select {
	case <-listed:
		return true
	case <-ctx.Done():
		return false
	}
}

func (n *Node[K]) setAwaitsRecords(awaits bool) {
	n.space.Lock()
	defer n.space.Unlock()
	n.awaitsRecords = awaits
}
