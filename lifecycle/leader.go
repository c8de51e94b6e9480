package lifecycle

import "context"

// StandBy sets Options.Standby, for code that learns of an election after New. Call it
// before Run.
func (l *Lifecycle[K]) StandBy() {
	l.lock()
	defer l.advanceAndUnlock()
	l.opts.Standby = true
}

// Lead lets a Lifecycle whose options say Standby take departure steps. Call it when this
// replica wins an election. It blocks until ctx ends or shutdown begins. It then cancels the
// steps in flight, and waits for them, so that the next leader may begin. Keys that were
// draining stop with CauseHandedOver.
func (l *Lifecycle[K]) Lead(ctx context.Context) {
	l.beginLeading()
	select {
	case <-ctx.Done():
	case <-l.shutdownBegun:
	}
	l.endLeading()
}

func (l *Lifecycle[K]) beginLeading() {
	l.lock()
	defer l.advanceAndUnlock()
	l.leaders++
	// The last leader may have served any tenant, or parts of one that this replica has not. So
	// what the records say replaces what this replica has noted.
	for _, e := range l.entries {
		e.inherited = true
		e.unserved = nil
	}
	l.replanAll()
}

// endLeading blocks until the departure steps that it cancels have returned, or until another call of
// Lead is under way.
func (l *Lifecycle[K]) endLeading() {
	l.lock()
	defer l.advanceAndUnlock()
	l.leaders--
	l.replanAll()
	o := l.offboarding
	if o == nil || !l.opts.Standby {
		return
	}
	mayReturn := func() bool { return o.callsInFlight == 0 || l.leaders > 0 }
	// Await fails only if its context ends, and this one cannot.
	_ = o.callReturned.Await(context.Background(), &l.mu, mayReturn)
}

// isStandby reports whether there is an election, and this replica does not lead now.
func (l *Lifecycle[K]) isStandby() bool { return l.opts.Standby && l.leaders == 0 }
