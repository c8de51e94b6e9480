package router

import (
	"fmt"
	"regexp"
	"strings"
)

// These limits bound what one trigger can cost. A template has a lower limit than a plain path,
// because compiling and matching it costs more than its length suggests.
const (
	maxPathBytes     = 8192
	maxTemplateBytes = 1024
	// maxSteps bounds the steps of a template's regular expressions, with their repeats written
	// out.
	maxSteps = 2000
	// maxSegments bounds how deep in the tree a pattern is kept.
	maxSegments = 32
)

// A pattern is a set of paths: one path, all below a directory, or those of a template.
// It never changes.
type pattern struct {
	text      string
	isSubtree bool
	// head and tail are the literal text that each of its paths begins and ends with.
	head, tail string
	// middle is the longest literal text after a variable.
	middle string
	// segments are the first segments of each of its paths. isOpen says that more follow.
	segments []segment
	isOpen   bool

	// expression, names and steps are set for a template only. expression does not depend on the
	// variables' names.
	expression *regexp.Regexp
	names      []string
	steps      int
}

// A segment is the text between two slashes. A literal segment has all its text in head. One with
// variables has the literal text before them in head, and that after them in tail.
type segment struct {
	head, tail string
	isVariable bool
}

// newPattern parses a path or a template. With isSubtree, the pattern matches every path that
// begins with it.
func newPattern(text string, isSubtree bool) (*pattern, error) {
	switch {
	case len(text) > maxPathBytes:
		return nil, fmt.Errorf("the path has %d bytes, and the limit is %d", len(text), maxPathBytes)
	case !strings.HasPrefix(text, "/"):
		return nil, fmt.Errorf("the path %q does not begin with a slash", text)
	}
	p := &pattern{text: text, isSubtree: isSubtree, head: text}
	if strings.ContainsAny(text, "{}") {
		return p, p.parseTemplate()
	}
	if text != cleanPath(text) {
		return nil, fmt.Errorf("the path %q is not clean, so requests for it are redirected", text)
	}
	p.setSegments([]string{text}, nil)
	return p, nil
}

// setSegments sets p.segments and p.isOpen from the literal text around p's variables.
// spansSegments says, for each variable, whether it may match a slash. The segments end before the
// first such variable.
func (p *pattern) setSegments(literals []string, spansSegments []bool) {
	var all []segment
	p.isOpen = p.isSubtree
	for i, literal := range literals {
		pieces := strings.Split(literal, "/")
		if i > 0 {
			all[len(all)-1].tail = pieces[0]
		}
		for _, piece := range pieces[1:] {
			all = append(all, segment{head: piece})
		}
		if i == len(spansSegments) {
			break
		}
		all[len(all)-1].isVariable = true
		if spansSegments[i] {
			p.isOpen = true
			break
		}
	}
	if p.isOpen {
		// The last segment is incomplete, because more text may follow in it.
		all = all[:len(all)-1]
	}
	p.isOpen = p.isOpen || len(all) > maxSegments
	p.segments = append([]segment(nil), all[:min(len(all), maxSegments)]...)
}

// key identifies p's paths. It is the same for patterns that differ only in their variables' names.
func (p *pattern) key() string {
	if p.expression == nil {
		return p.text
	}
	return p.expression.String()
}

// mayMatch reports whether path has p's literal text. It runs no regular expression, so it may
// report true wrongly for a template, but for no other pattern.
func (p *pattern) mayMatch(path string) bool {
	if p.isExact() {
		return path == p.text
	}
	return strings.HasPrefix(path, p.head) && strings.HasSuffix(path, p.tail) && strings.Contains(path, p.middle)
}

func (p *pattern) matches(path string) bool {
	return p.mayMatch(path) && (p.expression == nil || p.expression.MatchString(path))
}

func (p *pattern) isExact() bool { return p.expression == nil && !p.isSubtree }

// directory returns the length in bytes of the literal directories that p's paths begin with.
func (p *pattern) directory() int { return strings.LastIndexByte(p.head, '/') + 1 }

// variables returns the values of p's variables in path, which p must match.
func (p *pattern) variables(path string) map[string]string {
	if p.expression == nil {
		return nil
	}
	variables := make(map[string]string, len(p.names))
	for i, value := range p.expression.FindStringSubmatch(path)[1:] {
		variables[p.names[i]] = value
	}
	return variables
}

// rest returns what follows p in a path that it matches.
func (p *pattern) rest(path string) string {
	if p.expression == nil {
		return path[len(p.text):]
	}
	return path[len(p.expression.FindString(path)):]
}
