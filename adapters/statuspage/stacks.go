package statuspage

import (
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"

	"github.com/tenure/tenure/lifecycle"
)

// A stack is where some of a key's goroutines stand.
type stack struct {
	Subscriber string `json:"subscriber"`
	Goroutines int    `json:"goroutines"`
	Frames     string `json:"frames"`
	// Stuck is false for a subscriber that only waits for its turn to stop.
	Stuck bool `json:"stuck"`
}

// stacksByKey reads the text form of the goroutine profile, in which a record is
// a count, a line of labels and a line for each frame.
func stacksByKey() map[string][]stack {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a Builder cannot fail
	_, records, _ := strings.Cut(profile.String(), "\n")
	stacks := map[string][]stack{}
	for record := range strings.SplitSeq(records, "\n\n") {
		lines := strings.Split(record, "\n")
		if len(lines) < 3 {
			continue
		}
		key, labelled := label(lines[1], lifecycle.LabelKey)
		if !labelled {
			continue
		}
		var s stack
		count, _, _ := strings.Cut(lines[0], " ")
		s.Goroutines, _ = strconv.Atoi(count)
		s.Subscriber, _ = label(lines[1], lifecycle.LabelSubscriber)
		for _, line := range lines[2:] {
			if fields := strings.FieldsFunc(line, func(r rune) bool { return r == '\t' }); len(fields) == 4 && !isPlumbing(fields[2]) {
				function, _, _ := strings.Cut(fields[2], "+0x")
				s.Frames += function + "\n\t" + fields[3] + "\n"
			}
		}
		if s.Frames != "" {
			stacks[key] = append(stacks[key], s)
		}
	}
	return stacks
}

// isPlumbing is true of the frames that are under every scope's goroutine.
func isPlumbing(function string) bool {
	return slices.ContainsFunc([]string{"/tenure/lifecycle.", "/tenure/internal/panics.", "/errgroup."},
		func(pkg string) bool { return strings.Contains(function, pkg) })
}

func label(line, name string) (string, bool) {
	_, rest, _ := strings.Cut(line, strconv.Quote(name)+":")
	quoted, err := strconv.QuotedPrefix(rest)
	if err != nil {
		return "", false
	}
	value, err := strconv.Unquote(quoted)
	return value, err == nil
}

func culpritsFirst(stacks []stack, subscribers []lifecycle.SubscriberStatus) []stack {
	var culprits, others []stack
	for _, s := range stacks {
		s.Stuck = slices.ContainsFunc(subscribers, func(sub lifecycle.SubscriberStatus) bool { return sub.Stuck && sub.Name == s.Subscriber })
		if s.Stuck {
			culprits = append(culprits, s)
		} else {
			others = append(others, s)
		}
	}
	return append(culprits, others...)
}
