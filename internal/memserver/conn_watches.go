package memserver

import (
	"maps"
	"slices"
)

// Watching counts the open watches that can receive the events of a namespace. A watch is open until
// its client calls Stop, or the server ends it.
func (c *Conn) Watching(namespace string) int {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	count := 0
	for w := range c.watchers {
		if overlap(w.namespace, namespace) {
			count++
		}
	}
	return count
}

// Lag says whether watches hold their events back. Other requests see the present.
func (c *Conn) Lag(isLagging bool) {
	c.changeWatches(func() { c.isLagging = isLagging })
}

// LetThrough lets each lagging watch send up to n of the events that it holds back.
func (c *Conn) LetThrough(n int) {
	c.changeWatches(func() {
		for w := range c.watchers {
			w.allowance = n
		}
	})
}

// Gap calls change, whose writes none of the open watches receives. It then compacts the server, and ends
// those watches with 410 Gone, even if they lag or nothing has changed.
func (c *Conn) Gap(change func()) {
	var open []*watcher
	c.changeWatches(func() {
		open = slices.Collect(maps.Keys(c.watchers))
		for _, w := range open {
			w.state = inGap
		}
	})
	change()
	c.changeWatches(func() {
		c.server.compact()
		for _, w := range open {
			w.end(expired)
		}
	})
}

// cutWatches closes the watches that overlap with a namespace, without an error event.
func (c *Conn) cutWatches(namespace string) {
	c.changeWatches(func() {
		for w := range c.watchers {
			if overlap(w.namespace, namespace) {
				w.end(cut)
			}
		}
	})
}

// changeWatches calls change under the server's lock, and wakes every watch so that it notices.
func (c *Conn) changeWatches(change func()) {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	change()
	for _, t := range c.server.tables {
		t.changed.Notify()
	}
}
