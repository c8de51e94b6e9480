package watchdog

import (
	"sync"
	"time"
)

// A Pulse records the progress of work that a Start waits for. The zero value is ready to
// use, and a nil one records nothing. It takes no other lock under its own.
type Pulse struct {
	mu    sync.Mutex
	at    time.Time // of the latest progress
	waits int       // calls of BeginWait that have had no EndWait
}

// Beat records progress.
func (p *Pulse) Beat() { p.record(0) }

// BeginWait records a wait that is sure to end, and so counts as progress until EndWait.
func (p *Pulse) BeginWait() { p.record(1) }

// EndWait records the end of a wait. Call it once for each BeginWait.
func (p *Pulse) EndWait() { p.record(-1) }

// record notes progress now, and adds to the number of waits.
func (p *Pulse) record(waits int) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waits += waits
	p.at = time.Now()
}

// Last returns the time of the latest progress, or the zero time. During a wait, that is now.
func (p *Pulse) Last() time.Time {
	if p == nil {
		return time.Time{}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waits > 0 {
		return time.Now()
	}
	return p.at
}
