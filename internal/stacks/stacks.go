// Package stacks finds goroutines by their pprof labels.
package stacks

import (
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
)

// A Group is goroutines that have the same labels and stand in the same place.
type Group struct {
	Count int
	// Frames leaves out those that are under every scope's goroutine, and is
	// empty for a goroutine that has no others.
	Frames string
	labels string
}

// Labelled returns the goroutines that have labels. It reads the text form of the
// profile, in which a record is a count, a line of labels and a line for each frame.
func Labelled() (groups []Group) {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a Builder cannot fail
	_, records, _ := strings.Cut(profile.String(), "\n")
	for record := range strings.SplitSeq(records, "\n\n") {
		lines := strings.Split(record, "\n")
		if len(lines) < 2 || !strings.HasPrefix(lines[1], "# labels:") {
			continue
		}
		g := Group{labels: lines[1]}
		count, _, _ := strings.Cut(lines[0], " ")
		g.Count, _ = strconv.Atoi(count)
		for _, line := range lines[2:] {
			if fields := strings.FieldsFunc(line, func(r rune) bool { return r == '\t' }); len(fields) == 4 && !isPlumbing(fields[2]) {
				function, _, _ := strings.Cut(fields[2], "+0x")
				g.Frames += function + "\n\t" + fields[3] + "\n"
			}
		}
		groups = append(groups, g)
	}
	return groups
}

func isPlumbing(function string) bool {
	return slices.ContainsFunc([]string{"/tenure/lifecycle.", "/tenure/internal/panics.", "/errgroup."},
		func(pkg string) bool { return strings.Contains(function, pkg) })
}

// Label returns the value of one label.
func (g Group) Label(name string) (value string, ok bool) {
	_, rest, _ := strings.Cut(g.labels, strconv.Quote(name)+":")
	quoted, err := strconv.QuotedPrefix(rest)
	if err != nil {
		return "", false
	}
	value, err = strconv.Unquote(quoted)
	return value, err == nil
}
