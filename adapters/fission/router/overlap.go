package router

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
)

const (
	// mostStates bounds the search for a path that two templates share.
	mostStates = 50_000
	// unlikely stands for any text in an example, and should be in no trigger's path.
	unlikely = '~'
)

// mayOverlap runs no regular expression. It reports false only if a and b share no path.
func mayOverlap(a, b *pattern) bool {
	switch {
	case a.isExact():
		return b.mayMatch(a.text)
	case b.isExact():
		return a.mayMatch(b.text)
	}
	return areCompatible(segment{head: a.head, tail: a.tail}, segment{head: b.head, tail: b.tail})
}

// areCompatible reports whether one text can have the heads and the tails of both a and b.
func areCompatible(a, b segment) bool {
	headsFit := strings.HasPrefix(a.head, b.head) || strings.HasPrefix(b.head, a.head)
	tailsFit := strings.HasSuffix(a.tail, b.tail) || strings.HasSuffix(b.tail, a.tail)
	return headsFit && tailsFit
}

// commonPath returns a typical path that both a and b match. It may miss one that only
// very large templates share. Only status rests on it, and no request's route.
func commonPath(a, b *pattern) (path string, isFound bool) {
	switch {
	case a.isExact():
		path = a.text
	case b.isExact():
		path = b.text
	case a.expression == nil && b.expression == nil:
		path = max(a.text, b.text) + string(unlikely) // Of a prefix and its extension, that is the greater.
	default:
		path = searchBoth(programOf(a), programOf(b))
	}
	return path, path != "" && a.matches(path) && b.matches(path)
}

// programOf returns an automaton that accepts p's paths. That of a subtree leaves out the
// directory itself, which an exact route often has.
func programOf(p *pattern) *syntax.Prog {
	expression := regexp.QuoteMeta(p.text)
	if p.expression != nil {
		expression = p.expression.String()
	}
	if p.isSubtree {
		expression += "(?s:.+)"
	}
	// The expression has compiled before, so neither step fails.
	parsed, _ := syntax.Parse(expression, syntax.Perl)
	program, _ := syntax.Compile(parsed.Simplify())
	return program
}

// A state is an instruction in each of two programs.
type state struct{ a, b uint32 }

// An arrival says how the search first came to a state. A step that reads nothing has no text.
type arrival struct {
	from state
	text string
}

// searchBoth runs two programs in step, breadth first, and returns a text that both accept,
// or "". It takes assertions such as \b to hold, so the caller must check the result.
func searchBoth(a, b *syntax.Prog) string {
	start := state{uint32(a.Start), uint32(b.Start)} //nolint:gosec // An instruction's index is never negative.
	arrivals := map[state]arrival{start: {}}
	for queue := []state{start}; len(queue) > 0 && len(arrivals) < mostStates; queue = queue[1:] {
		at := queue[0]
		x, y := &a.Inst[at.a], &b.Inst[at.b]
		if x.Op == syntax.InstMatch && y.Op == syntax.InstMatch {
			return textTo(at, start, arrivals)
		}
		following, text := follow(at, x, y)
		for _, next := range following {
			if _, isKnown := arrivals[next]; !isKnown {
				arrivals[next] = arrival{at, text}
				queue = append(queue, next)
			}
		}
	}
	return ""
}

// follow returns the states after at, whose instructions are x and y, and the text that they read.
func follow(at state, x, y *syntax.Inst) (following []state, text string) {
	for _, next := range silentExits(x) {
		following = append(following, state{next, at.b})
	}
	if len(following) > 0 {
		return following, ""
	}
	for _, next := range silentExits(y) {
		following = append(following, state{at.a, next})
	}
	if len(following) > 0 {
		return following, ""
	}
	// If two sets of characters meet, they do so at the first character of a range in one of them.
	for _, r := range slices.Concat([]rune{unlikely}, x.Rune, y.Rune) {
		if reads(x, r) && reads(y, r) {
			return []state{{x.Out, y.Out}}, string(r)
		}
	}
	return nil, ""
}

func silentExits(inst *syntax.Inst) []uint32 {
	switch inst.Op {
	case syntax.InstAlt, syntax.InstAltMatch:
		return []uint32{inst.Out, inst.Arg}
	case syntax.InstCapture, syntax.InstEmptyWidth, syntax.InstNop:
		return []uint32{inst.Out}
	}
	return nil
}

func reads(inst *syntax.Inst, r rune) bool {
	return len(inst.Rune) > 0 && inst.MatchRune(r)
}

func textTo(end, start state, arrivals map[state]arrival) string {
	var pieces []string
	for at := end; at != start; at = arrivals[at].from {
		pieces = append(pieces, arrivals[at].text)
	}
	slices.Reverse(pieces)
	return strings.Join(pieces, "")
}
