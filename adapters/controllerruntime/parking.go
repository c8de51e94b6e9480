package controllerruntime

import (
	"maps"
	"slices"
	"time"
)

// A generation of parked requests is closed once it is both this large and this old.
const (
	fullGeneration = 10_000
	oldGeneration  = time.Hour
)

// parking holds the requests that cannot run on this replica now, by namespace. It has no
// timer. The zero value is ready to use.
//
// Another replica's requests would pile up for ever as objects come and go, so the generation
// before the last is dropped. A takeover replays the objects that still exist.
type parking[R comparable] struct {
	current, previous map[string]map[R]bool
	size              int // of current
	openedAt          time.Time
}

func (p *parking[R]) add(namespace string, req R) {
	if p.size >= fullGeneration && time.Since(p.openedAt) >= oldGeneration {
		p.previous = p.current
		p.size = 0
	}
	if p.size == 0 {
		p.current = map[string]map[R]bool{}
		p.openedAt = time.Now()
	}
	if p.current[namespace] == nil {
		p.current[namespace] = map[R]bool{}
	}
	if !p.current[namespace][req] {
		p.current[namespace][req] = true
		p.size++
	}
}

// take removes a namespace's requests, and returns them.
func (p *parking[R]) take(namespace string) []R {
	requests := slices.Collect(maps.Keys(p.previous[namespace]))
	requests = slices.AppendSeq(requests, maps.Keys(p.current[namespace]))
	p.size -= len(p.current[namespace])
	delete(p.previous, namespace)
	delete(p.current, namespace)
	return requests
}

// namespaces returns the namespaces that have parked requests. It may return one twice.
func (p *parking[R]) namespaces() []string {
	return slices.AppendSeq(slices.Collect(maps.Keys(p.previous)), maps.Keys(p.current))
}
