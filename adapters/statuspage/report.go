package statuspage

import (
	"errors"
	"fmt"
	"time"

	"github.com/tenure/tenure/lifecycle"
)

// A report is the JSON answer. Its names are part of the API.
type report struct {
	Ready       bool              `json:"ready"`
	NotReady    string            `json:"notReady,omitempty"`
	Standby     bool              `json:"standby,omitempty"`
	Synced      bool              `json:"synced"`
	SourceError string            `json:"sourceError,omitempty"`
	RootError   string            `json:"rootError,omitempty"`
	HeldError   string            `json:"heldError,omitempty"`
	Elsewhere   int               `json:"elsewhere,omitempty"`
	Details     map[string]string `json:"details,omitempty"`
	CountsOnly  bool              `json:"countsOnly,omitempty"`

	sourceCounts
	Sources     []sourceReport `json:"sources,omitempty"`
	NextSources string         `json:"nextSources,omitempty"`

	counts
	Largest []sizeReport `json:"largest,omitempty"`
	Matched int          `json:"matched"`
	Keys    []keyReport  `json:"keys"`
	Next    string       `json:"next,omitempty"`
}

type sizeReport struct {
	Key     string `json:"key"`
	Objects int64  `json:"objects"`
	Bytes   int64  `json:"bytes"`
}

type keyReport struct {
	Key            string    `json:"key"`
	Version        string    `json:"version,omitempty"`
	Desired        bool      `json:"wanted"`
	Retained       bool      `json:"retained,omitempty"`
	Draining       bool      `json:"draining,omitempty"`
	DrainingSince  time.Time `json:"drainingSince,omitzero"`
	Terminating    bool      `json:"terminating,omitempty"`
	Held           bool      `json:"held,omitempty"`
	DepartureFails bool      `json:"departureFails,omitempty"`
	Holdup         string    `json:"holdup,omitempty"`
	Queued         bool      `json:"queued,omitempty"`
	Objects        int64     `json:"objects"`
	Bytes          int64     `json:"bytes"`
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

// newSummary returns a report that has neither sources nor keys yet.
func newSummary(health lifecycle.Health) report {
	notReady := whyNotReady(health)
	return report{
		Ready:       notReady == "",
		NotReady:    notReady,
		Standby:     health.Standby,
		Synced:      health.Synced,
		SourceError: text(health.SourceErr),
		RootError:   text(health.RootErr),
		HeldError:   text(health.HeldErr),
		Elsewhere:   health.Elsewhere,
		Keys:        []keyReport{},
	}
}

// newCounts returns a report that holds no name.
func newCounts[K comparable](l *lifecycle.Lifecycle[K]) report {
	health := l.Health()
	for _, err := range []*error{&health.SourceErr, &health.RootErr, &health.HeldErr} {
		if *err != nil {
			*err = errors.New("there is an error, which the log has")
		}
	}
	r := newSummary(health)
	r.CountsOnly = true
	r.sourceCounts = countSources(l.Sources())
	r.counts = takeSurvey(l, query{}).counts
	return r
}

func newReport[K comparable](l *lifecycle.Lifecycle[K], q query) report {
	r := newSummary(l.Health())

	sources := l.Sources()
	r.sourceCounts = countSources(sources)
	r.Sources = pageOfSources(sources, q.SourceOffset)
	if q.SourceOffset+pageSize < len(sources) {
		r.NextSources = q.TurnSources(1)
	}

	s := takeSurvey(l, q)
	r.counts = s.counts
	r.Matched = s.matched
	if q.Offset+q.Limit < s.matched {
		r.Next = q.Turn(1)
	}
	for _, row := range s.largest {
		r.Largest = append(r.Largest, sizeReport{Key: row.name, Objects: row.usage.Objects, Bytes: row.usage.Bytes})
	}

	var stacks map[string][]stack // a profile costs time for each goroutine, so only if needed
	for _, row := range s.page {
		status, ok := l.Status(row.key)
		if !ok { // it has gone since the survey
			continue
		}
		key := describeKey(row, status)
		if status.Stuck {
			if stacks == nil {
				stacks = stacksByKey()
			}
			key.Stacks = culpritsFirst(stacks[row.name], status.Subscribers)
		}
		r.Keys = append(r.Keys, key)
	}
	return r
}

func describeKey[K comparable](row row[K], s lifecycle.Status[K]) keyReport {
	key := keyReport{
		Key:            row.name,
		Version:        s.Version,
		Desired:        s.Desired,
		Retained:       s.Retained,
		Draining:       s.Draining,
		DrainingSince:  s.DrainingSince,
		Terminating:    s.Terminating,
		Held:           s.Held,
		DepartureFails: row.departureFails,
		Holdup:         text(s.Holdup),
		Queued:         s.Queued,
		Objects:        s.Usage.Objects,
		Bytes:          s.Usage.Bytes,
		stateReport:    describe(s.State),
		Subscribers:    make([]subscriberReport, len(s.Subscribers)),
	}
	for i, sub := range s.Subscribers {
		key.Subscribers[i] = subscriberReport{sub.Name, describe(sub.State)}
	}
	return key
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
