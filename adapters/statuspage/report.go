package statuspage

import (
	"errors"
	"fmt"
	"time"

	"github.com/tenure/tenure/lifecycle"
)

// A report is the JSON answer. The names of its fields are part of the API.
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

// A sizeReport is one of the keys that cache the most.
type sizeReport struct {
	Key     string `json:"key"`
	Objects int64  `json:"objects"`
	Bytes   int64  `json:"bytes"`
}

// A keyReport is one key's row.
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

// A stateReport is a lifecycle.State, of a key or of one of its subscribers.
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
		SourceError: errorText(health.SourceErr),
		RootError:   errorText(health.RootErr),
		HeldError:   errorText(health.HeldErr),
		Elsewhere:   health.Elsewhere,
		Keys:        []keyReport{},
	}
}

// newCountsOnlyReport returns the report for Options.CountsOnly, which holds no name and no error's text.
func newCountsOnlyReport[K comparable](l *lifecycle.Lifecycle[K]) report {
	health := l.Health()
	health.SourceErr = redact(health.SourceErr)
	health.RootErr = redact(health.RootErr)
	health.HeldErr = redact(health.HeldErr)
	r := newSummary(health)
	r.CountsOnly = true
	r.sourceCounts = countSources(l.Sources())
	r.counts = takeSurvey(l, query{}).counts
	return r
}

// redact hides the text of an error, which could name a tenant.
func redact(err error) error {
	if err == nil {
		return nil
	}
	return errors.New("there is an error, which the log has")
}

// newReport returns the full report, with the pages of sources and keys that q asks for.
func newReport[K comparable](l *lifecycle.Lifecycle[K], q query) report {
	r := newSummary(l.Health())

	sources := l.Sources()
	r.sourceCounts = countSources(sources)
	r.Sources = pageOfSources(sources, q.SourceOffset)
	if q.SourceOffset+pageSize < len(sources) {
		r.NextSources = q.SourcePageLink(1)
	}

	s := takeSurvey(l, q)
	r.counts = s.counts
	r.Matched = s.matched
	if q.Offset+q.Limit < s.matched {
		r.Next = q.KeyPageLink(1)
	}
	for _, row := range s.largest {
		r.Largest = append(r.Largest, sizeReport{Key: row.name, Objects: row.usage.Objects, Bytes: row.usage.Bytes})
	}

	// A goroutine profile costs time for each goroutine, so one is taken only if a key is stuck.
	var stacks map[string][]stack
	for _, row := range s.page {
		status, ok := l.Status(row.key)
		if !ok {
			// The key has stopped since the survey.
			continue
		}
		key := describeKey(row, status)
		if status.Stuck {
			if stacks == nil {
				stacks = stacksByKey()
			}
			key.Stacks = stuckFirst(stacks[row.name], status.Subscribers)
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
		Holdup:         errorText(s.Holdup),
		Queued:         s.Queued,
		Objects:        s.Usage.Objects,
		Bytes:          s.Usage.Bytes,
		stateReport:    describeState(s.State),
		Subscribers:    make([]subscriberReport, len(s.Subscribers)),
	}
	for i, sub := range s.Subscribers {
		key.Subscribers[i] = subscriberReport{Name: sub.Name, stateReport: describeState(sub.State)}
	}
	return key
}

func describeState(s lifecycle.State) stateReport {
	r := stateReport{
		Phase:     s.Phase.String(),
		Since:     s.Since,
		Failures:  s.Failures,
		NextRetry: s.NextRetry,
		Error:     errorText(s.Err),
		Stuck:     s.Stuck,
	}
	if s.Cause != 0 {
		r.Cause = s.Cause.String()
	}
	return r
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	// Unlike a call of Error, fmt survives an error that is a nil pointer.
	return fmt.Sprint(err)
}
