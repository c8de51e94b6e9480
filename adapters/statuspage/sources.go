package statuspage

import (
	"cmp"
	"slices"

	"github.com/tenure/tenure/lifecycle"
)

// A sourceReport is one source, or one outer key of a Nest.
type sourceReport struct {
	Name    string `json:"name"`
	Cluster bool   `json:"cluster,omitempty"`
	Synced  bool   `json:"synced"`
	Error   string `json:"error,omitempty"`
}

// IsHealthy is isHealthy for the template, which sees only the report.
func (s sourceReport) IsHealthy() bool { return s.Synced && s.Error == "" }

func isHealthy(s lifecycle.SourceStatus) bool { return s.Synced && s.Err == nil }

// sourceCounts are the part of a report about sources that names none of them.
type sourceCounts struct {
	TotalSources     int `json:"totalSources"`
	UnhealthySources int `json:"unhealthySources"`
}

func countSources(all []lifecycle.SourceStatus) sourceCounts {
	c := sourceCounts{TotalSources: len(all)}
	for _, s := range all {
		if !isHealthy(s) {
			c.UnhealthySources++
		}
	}
	return c
}

// pageOfSources returns the page that begins at offset. It sorts all in place, with those in trouble first,
// and clusters after the other sources.
func pageOfSources(all []lifecycle.SourceStatus, offset int) (page []sourceReport) {
	slices.SortStableFunc(all, func(a, b lifecycle.SourceStatus) int {
		return cmp.Or(falseFirst(isHealthy(a), isHealthy(b)), falseFirst(a.Outer, b.Outer), cmp.Compare(a.Name, b.Name))
	})
	for _, s := range all[min(offset, len(all)):min(offset+pageSize, len(all))] {
		page = append(page, sourceReport{Name: s.Name, Cluster: s.Outer, Synced: s.Synced, Error: errorText(s.Err)})
	}
	return page
}

// falseFirst is cmp.Compare for booleans.
func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
