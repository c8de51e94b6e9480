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

// IsWell is for the template.
func (s sourceReport) IsWell() bool { return s.Synced && s.Error == "" }

func isWell(s lifecycle.SourceStatus) bool { return s.Synced && s.Err == nil }

// sourceCounts name no source.
type sourceCounts struct {
	TotalSources     int `json:"totalSources"`
	UnhealthySources int `json:"unhealthySources"`
}

func countSources(all []lifecycle.SourceStatus) sourceCounts {
	c := sourceCounts{TotalSources: len(all)}
	for _, s := range all {
		if !isWell(s) {
			c.UnhealthySources++
		}
	}
	return c
}

// pageOfSources sorts all, with those in trouble first and clusters after the other sources.
func pageOfSources(all []lifecycle.SourceStatus, offset int) (page []sourceReport) {
	slices.SortStableFunc(all, func(a, b lifecycle.SourceStatus) int {
		return cmp.Or(falseFirst(isWell(a), isWell(b)), falseFirst(a.Outer, b.Outer), cmp.Compare(a.Name, b.Name))
	})
	for _, s := range all[min(offset, len(all)):min(offset+pageSize, len(all))] {
		page = append(page, sourceReport{Name: s.Name, Cluster: s.Outer, Synced: s.Synced, Error: text(s.Err)})
	}
	return page
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
