package lifecycle

// Alarms returns how many keys wait for a point in time.
func (l *Lifecycle[K]) Alarms() int {
	l.lock()
	defer l.unlock()
	return len(l.alarms)
}
