package statuspage

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tenure/tenure/lifecycle"
)

// A report is the JSON answer. Its names are part of the API.
type report struct {
	Ready       bool              `json:"ready"`
	NotReady    string            `json:"notReady,omitempty"`
	Synced      bool              `json:"synced"`
	SourceError string            `json:"sourceError,omitempty"`
	Elsewhere   int               `json:"elsewhere,omitempty"`
	Details     map[string]string `json:"details,omitempty"`
	CountsOnly  bool              `json:"countsOnly,omitempty"`
	Total       int               `json:"total"`
	Counts      map[string]int    `json:"phases"`
	Matched     int               `json:"matched"`
	Keys        []keyReport       `json:"keys"`
}

type keyReport struct {
	Key         string `json:"key"`
	Version     string `json:"version,omitempty"`
	Wanted      bool   `json:"wanted"`
	Retained    bool   `json:"retained,omitempty"`
	Draining    bool   `json:"draining,omitempty"`
	Terminating bool   `json:"terminating,omitempty"`
	Held        bool   `json:"held,omitempty"`
	Queued      bool   `json:"queued,omitempty"`
	Objects     int64  `json:"objects"`
	Bytes       int64  `json:"bytes"`
	stateReport
	Subscribers []subscriberReport `json:"subscribers"`
	Stacks      []stack            `json:"stacks,omitempty"`
}

type subscriberReport struct {
	Name string `json:"name"`
	stateReport
}

type stateReport struct {
	Phase     string    `json:"phase"`
	Since     time.Time `json:"since,omitzero"`
	Failures  int       `json:"failures"`
	NextRetry time.Time `json:"nextRetry,omitzero"`
	Error     string    `json:"error,omitempty"`
	Cause     string    `json:"cause,omitempty"`
	Stuck     bool      `json:"stuck,omitempty"`
}

// phases returns those that a key can be in, the most troubled first.
func phases() []lifecycle.Phase {
	return []lifecycle.Phase{lifecycle.Failed, lifecycle.Degraded, lifecycle.Stopping, lifecycle.Starting, lifecycle.Pending, lifecycle.Active}
}

// newSummary returns a report that has counted no key yet.
func newSummary(health lifecycle.Health) report {
	r := report{NotReady: whyNotReady(health), Synced: health.Synced, Elsewhere: health.Elsewhere, SourceError: text(health.SourceErr), Counts: map[string]int{}, Keys: []keyReport{}}
	r.Ready = r.NotReady == ""
	for _, phase := range phases() {
		r.Counts[phase.String()] = 0
	}
	return r
}

// newCounts returns a report that holds no name.
func newCounts[K comparable](l *lifecycle.Lifecycle[K]) report {
	health := l.Health()
	if health.SourceErr != nil {
		health.SourceErr = errors.New("there is an error, which the log has")
	}
	r := newSummary(health)
	r.CountsOnly = true
	for status := range l.All() {
		r.Total++
		r.Counts[status.Phase.String()]++
	}
	return r
}

func newReport[K comparable](l *lifecycle.Lifecycle[K], q query) report {
	r := newSummary(l.Health())

	type row struct {
		lifecycle.Status[K]
		name string
		rank int
	}
	var rows []*row
	order := phases()
	for status := range l.All() {
		r.Total++
		r.Counts[status.Phase.String()]++
		next := &row{status, fmt.Sprint(status.Key), slices.Index(order, status.Phase)}
		if status.Stuck {
			next.rank = -1
		}
		if strings.Contains(next.name, q.Key) && (q.Phase == "" || q.Phase == status.Phase.String()) {
			rows = append(rows, next)
		}
	}
	slices.SortFunc(rows, func(a, b *row) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.name, b.name)) })
	r.Matched, rows = len(rows), rows[min(q.Offset, len(rows)):]
	if q.Limit > 0 {
		rows = rows[:min(q.Limit, len(rows))]
	}

	var stacks map[string][]stack // a profile costs time for each goroutine, so only if needed
	for _, row := range rows {
		key := keyReport{
			Key: row.name, Version: row.Version, Wanted: row.Wanted, Retained: row.Retained, Queued: row.Queued,
			Draining: row.Draining, Terminating: row.Terminating, Held: row.Held, stateReport: describe(row.State),
			Objects: row.Usage.Objects, Bytes: row.Usage.Bytes,
		}
		key.Subscribers = make([]subscriberReport, len(row.Subscribers))
		for i, sub := range row.Subscribers {
			key.Subscribers[i] = subscriberReport{sub.Name, describe(sub.State)}
		}
		if row.Stuck {
			if stacks == nil {
				stacks = stacksByKey()
			}
			key.Stacks = culpritsFirst(stacks[row.name], row.Subscribers)
		}
		r.Keys = append(r.Keys, key)
	}
	return r
}

func describe(s lifecycle.State) stateReport {
	r := stateReport{Phase: s.Phase.String(), Since: s.Since, Failures: s.Failures, NextRetry: s.NextRetry, Error: text(s.Err), Stuck: s.Stuck}
	if s.Cause != 0 {
		r.Cause = s.Cause.String()
	}
	return r
}

func text(err error) string {
	if err == nil {
		return ""
	}
	return fmt.Sprint(err) // which survives a nil pointer
}
