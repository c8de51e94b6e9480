package informerset

import (
	"context"

	"github.com/tenure/tenure/internal/problems"
)

// A run's gate keeps its kinds unreadable until they can all become readable in one
// step. It opens or fails once.

func (r *run[K]) gateIsOpen() bool { return r.open.Load() }

// passGate counts one gating kind as synced, or shuts the gate for good.
func (r *run[K]) passGate(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unsynced--; !r.set.tolerant && (err != nil || r.unsynced == 0) {
		r.decideGate(err)
	}
}

func (r *run[K]) decideGate(err error) {
	if r.gate != nil {
		r.gateErr = err
		r.open.Store(err == nil)
		close(r.gate)
		r.gate = nil
	}
}

// review decides the gate of a tolerant Set, after each change to a kind's state.
// It goes on once the gate is open, so that a key fares the same whether its kinds
// were declared before its start or after.
func (r *run[K]) review() {
	if !r.set.tolerant {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var in [released + 1]int
	for _, s := range r.allStreams() {
		if state, counts := s.standing(); counts {
			in[state]++
		}
	}
	switch undecided := in[syncing] > 0 || in[delayed] > 0 && in[synced] == 0; {
	case undecided:
	case in[synced] > 0 || in[failing] == 0:
		r.decideGate(nil)
	case r.gate != nil:
		r.decideGate(r.problems.Err())
	case r.gateIsOpen():
		err := startError[K]{r.set, r.problems.Err()}
		for _, scope := range r.holders {
			scope.Go(func(context.Context) error { return err })
		}
	}
}

func (r *run[K]) waitForGate(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if gate := r.gate; gate != nil {
		r.mu.Unlock()
		select {
		case <-gate:
		case <-ctx.Done():
		}
		r.mu.Lock()
	}
	if r.gate == nil {
		return r.gateErr
	}
	return problems.Join(ctx.Err(), r.problems.Err())
}
