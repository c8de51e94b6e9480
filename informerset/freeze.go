package informerset

// Freeze makes reads outlast a shutdown, for readers such as webhooks that stop after the
// Lifecycle. Once a key that is desired now has stopped, Get, List and ByIndex answer from
// what it last held. Freeze never blocks, and copies no object.
func (v *View[K, T]) Freeze() {
	frozen := map[K]*stream[K, T]{}
	for _, key := range v.set.wanted() {
		if s := v.stream(key); s != nil && s.open() {
			frozen[key] = s
		} else if v.isFor(key) {
			frozen[key] = nil
		}
	}
	v.frozen.Store(&frozen)
}

// frozenStream returns nil for a key that had not synced when v was frozen.
func (v *View[K, T]) frozenStream(key K) (_ *stream[K, T], wasDesired bool) {
	frozen := v.frozen.Load()
	if frozen == nil {
		return nil, false
	}
	s, wasDesired := (*frozen)[key]
	return s, wasDesired
}
