package lifecycle

// A run is one life of a key, from its start to its stop.
type run[K comparable] struct {
	units    []unit[K]     // one for each subscriber, in the order of registration
	serial   uint64        // greater for a run that was made later
	admitted bool          // the pacer has let it begin
	served   bool          // a subscriber has served the tenant; set only with offboarding
	stop                   // why it ends; zero until it is told to
	done     chan struct{} // closed when it is over; nil until someone waits for that

	// abandoned joins the errors of the cleanups that were given up. It does not change once done
	// is closed, and may then be read without the lock.
	abandoned error
}

func (l *Lifecycle[K]) newRun() *run[K] {
	l.lastSerial++
	return &run[K]{serial: l.lastSerial, units: make([]unit[K], len(l.subscribers))}
}

// end tells r to stop. Only the first cause counts, so that all of a run's subscribers get the same.
func (r *run[K]) end(why stop) {
	if !r.isEnding() {
		r.stop = why
	}
}

// isEnding reports whether r has been told to stop.
func (r *run[K]) isEnding() bool { return r.cause != 0 }

// whenDone returns a channel that closes when r is over, or at releaseWaiters.
func (r *run[K]) whenDone() <-chan struct{} {
	if r.done == nil {
		r.done = make(chan struct{})
	}
	return r.done
}

// releaseWaiters wakes the sources that wait for the end of r, if that goes on because its key is
// desired again.
func (r *run[K]) releaseWaiters() {
	if r.done != nil && !r.isEnding() {
		close(r.done)
		r.done = nil
	}
}

// has reports whether any of r's units matches.
func (r *run[K]) has(match func(*unit[K]) bool) bool {
	for i := range r.units {
		if match(&r.units[i]) {
			return true
		}
	}
	return false
}

// hasScopes reports whether any subscriber is starting, up or still stopping.
func (r *run[K]) hasScopes() bool { return r.has((*unit[K]).hasScope) }

// isUp reports whether every subscriber is up.
func (r *run[K]) isUp() bool {
	return !r.has(func(u *unit[K]) bool { return u.state != up })
}

// hasBeenTried reports whether every subscriber is up, or one has failed or is stuck.
func (r *run[K]) hasBeenTried() bool {
	return r.isUp() || r.has((*unit[K]).hasFailedOrIsStuck)
}
