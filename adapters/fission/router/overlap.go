package router

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
)

const (
	// maxStates bounds the search for a path that two templates share.
	maxStates = 50_000
	// filler stands for any text in an example path. It is a character that triggers' paths seldom
	// have.
	filler = '~'
)

// mayOverlap reports false only if a and b share no path. It runs no regular expression.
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

// commonPath returns a typical path that both a and b match. It may miss one that only very large
// templates share. Only status depends on it, and the routing of requests does not.
func commonPath(a, b *pattern) (path string, isFound bool) {
	switch {
	case a.isExact():
		path = a.text
	case b.isExact():
		path = b.text
	case a.expression == nil && b.expression == nil:
		// Both are plain prefixes. If one extends the other, that one sorts last.
		path = max(a.text, b.text) + string(filler)
	default:
		path = searchBoth(programOf(a), programOf(b))
	}
	return path, path != "" && a.matches(path) && b.matches(path)
}

// programOf returns an automaton that accepts p's paths. For a subtree it leaves out the directory
// itself, which is no typical path because an exact route often has it.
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

// searchBoth runs two programs in step, breadth first, and returns a text that both accept, or "".
// It assumes that assertions such as \b hold, so the caller must check the result.
func searchBoth(a, b *syntax.Prog) string {
	start := state{a: uint32(a.Start), b: uint32(b.Start)} //nolint:gosec // An instruction's index is never negative.
	arrivals := map[state]arrival{start: {}}
	queue := []state{start}
	for len(queue) > 0 && len(arrivals) < maxStates {
		at := queue[0]
		queue = queue[1:]
		instA, instB := &a.Inst[at.a], &b.Inst[at.b]
		if instA.Op == syntax.InstMatch && instB.Op == syntax.InstMatch {
			return textTo(at, start, arrivals)
		}
		following, text := follow(at, instA, instB)
		for _, next := range following {
			if _, isKnown := arrivals[next]; !isKnown {
				arrivals[next] = arrival{from: at, text: text}
				queue = append(queue, next)
			}
		}
	}
	return ""
}

// follow returns the states that come after at, whose instructions are instA and instB, and the
// text that is read on the way to them.
func follow(at state, instA, instB *syntax.Inst) (following []state, text string) {
	for _, next := range emptyTransitions(instA) {
		following = append(following, state{a: next, b: at.b})
	}
	if len(following) > 0 {
		return following, ""
	}
	for _, next := range emptyTransitions(instB) {
		following = append(following, state{a: at.a, b: next})
	}
	if len(following) > 0 {
		return following, ""
	}
	// If two sets of characters meet, they do so at the first character of a range in one of them.
	for _, r := range slices.Concat([]rune{filler}, instA.Rune, instB.Rune) {
		if reads(instA, r) && reads(instB, r) {
			return []state{{a: instA.Out, b: instB.Out}}, string(r)
		}
	}
	return nil, ""
}

// emptyTransitions returns the instructions that inst leads to without reading a character.
func emptyTransitions(inst *syntax.Inst) []uint32 {
	switch inst.Op {
	case syntax.InstAlt, syntax.InstAltMatch:
		return []uint32{inst.Out, inst.Arg}
	case syntax.InstCapture, syntax.InstEmptyWidth, syntax.InstNop:
		return []uint32{inst.Out}
	}
	return nil
}

// reads reports whether inst accepts the character r.
func reads(inst *syntax.Inst, r rune) bool {
	return len(inst.Rune) > 0 && inst.MatchRune(r)
}

// textTo returns the text that the search has read on its way from start to end.
func textTo(end, start state, arrivals map[state]arrival) string {
	var pieces []string
	for at := end; at != start; at = arrivals[at].from {
		pieces = append(pieces, arrivals[at].text)
	}
	slices.Reverse(pieces)
	return strings.Join(pieces, "")
}
