package lifecycle

// Alarms returns how many keys wait for a point in time.
func (l *Lifecycle[K]) Alarms() int {
	l.lock()
	defer l.mu.Unlock()
	return l.alarms.queue.Len()
}

// HideRuns makes any look at the runs of the present keys panic, until restore is called.
func (l *Lifecycle[K]) HideRuns() (restore func()) {
	l.lock()
	defer l.mu.Unlock()
	runs := map[*entry[K]]*run[K]{}
	for _, e := range l.entries {
		runs[e] = e.run
		e.run = nil
	}
	return func() {
		l.lock()
		defer l.mu.Unlock()
		for e, r := range runs {
			e.run = r
		}
	}
}
