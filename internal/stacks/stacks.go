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
	// Frames is their stack, with two lines for each frame. It leaves out the frames that are under
	// every scope's goroutine, and is empty for a goroutine that has no others.
	Frames string
	labels string // the profile's line of labels
}

// Labelled returns the goroutines that have labels. It reads the text form of the profile, which has a
// heading, and then records with blank lines between them.
func Labelled() (groups []Group) {
	var profile strings.Builder
	// Writing to a Builder cannot fail.
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1)
	_, records, _ := strings.Cut(profile.String(), "\n")
	for record := range strings.SplitSeq(records, "\n\n") {
		if group, ok := parseRecord(record); ok {
			groups = append(groups, group)
		}
	}
	return groups
}

// parseRecord reads a line that begins with a count, a line of labels, and a line for each frame. It
// reports false for a record without labels.
func parseRecord(record string) (group Group, ok bool) {
	lines := strings.Split(record, "\n")
	if len(lines) < 2 || !strings.HasPrefix(lines[1], "# labels:") {
		return Group{}, false
	}
	count, _, _ := strings.Cut(lines[0], " ")
	group.Count, _ = strconv.Atoi(count)
	group.labels = lines[1]
	for _, line := range lines[2:] {
		// A frame is "#", an address, the function with an offset, and its place, with tabs between.
		fields := strings.FieldsFunc(line, func(r rune) bool { return r == '\t' })
		if len(fields) != 4 || isUnderEveryScope(fields[2]) {
			continue
		}
		function, _, _ := strings.Cut(fields[2], "+0x")
		group.Frames += function + "\n\t" + fields[3] + "\n"
	}
	return group, true
}

// isUnderEveryScope reports whether function is of one of the packages that start a scope's goroutines.
func isUnderEveryScope(function string) bool {
	packages := []string{"/tenure/lifecycle.", "/tenure/internal/panics.", "/errgroup."}
	return slices.ContainsFunc(packages, func(pkg string) bool { return strings.Contains(function, pkg) })
}

// Label returns the value of one label, and whether the group has it.
func (g Group) Label(name string) (value string, ok bool) {
	_, rest, _ := strings.Cut(g.labels, strconv.Quote(name)+":")
	quoted, err := strconv.QuotedPrefix(rest)
	if err != nil {
		return "", false
	}
	value, err = strconv.Unquote(quoted)
	return value, err == nil
}
