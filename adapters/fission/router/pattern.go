package router

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"

	"github.com/gorilla/mux"
)

// Compiling and matching a template costs more than its length suggests.
const (
	longestPath     = 8192
	longestTemplate = 1024
	// mostSteps counts a template's regular expressions, with their repeats written out.
	mostSteps = 2000
	// mostSegments is how deep the tree files a pattern.
	mostSegments = 32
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

	// These are set for a template only. expression does not depend on the variables' names.
	expression *regexp.Regexp
	names      []string
	steps      int
}

// A segment is the text between two slashes. A literal one is all head. One with
// variables has the literal text around them.
type segment struct {
	head, tail string
	isVariable bool
}

func newPattern(text string, isSubtree bool) (*pattern, error) {
	switch {
	case len(text) > longestPath:
		return nil, fmt.Errorf("the path has %d bytes, and the limit is %d", len(text), longestPath)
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
	p.file([]string{text}, nil)
	return p, nil
}

func (p *pattern) parseTemplate() error {
	if len(p.text) > longestTemplate {
		return fmt.Errorf("the template has %d bytes, and the limit is %d", len(p.text), longestTemplate)
	}
	literals, variables := splitTemplate(p.text)
	spansSegments := make([]bool, len(variables))
	for i, variable := range variables {
		parsed, err := parseVariable(variable)
		if err != nil {
			return fmt.Errorf("invalid template %q: %w", p.text, err)
		}
		p.steps += steps(parsed)
		spansSegments[i] = mayMatchSlash(parsed)
	}
	if p.steps > mostSteps {
		return fmt.Errorf("the template's patterns repeat to %d steps, and the limit is %d", p.steps, mostSteps)
	}
	if err := p.compile(); err != nil {
		return fmt.Errorf("invalid template %q: %w", p.text, err)
	}
	p.head = literals[0]
	if !p.isSubtree {
		p.tail = literals[len(literals)-1]
	}
	for _, literal := range literals[1:] {
		if len(literal) > len(p.middle) {
			p.middle = literal
		}
	}
	p.file(literals, spansSegments)
	return nil
}

// parseVariable refuses a pattern that is whole only together with the text around it.
// Such a one could match paths that lack its template's literal parts.
func parseVariable(variable string) (*syntax.Regexp, error) {
	_, expression, _ := strings.Cut(variable, ":")
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil, err
	}
	_, err = syntax.Parse("(?:"+expression+")", syntax.Perl)
	return parsed, err
}

// compile leaves the syntax to gorilla/mux, which Fission uses.
func (p *pattern) compile() (err error) {
	defer func() {
		if recover() != nil { // That is how mux refuses them.
			err = errors.New("capturing groups are not allowed; use (?:...)")
		}
	}()
	template := mux.NewRouter().NewRoute()
	if p.isSubtree {
		template.PathPrefix(p.text)
	} else {
		template.Path(p.text)
	}
	expression, err := template.GetPathRegexp()
	if err != nil {
		return err
	}
	p.names, err = template.GetVarNames()
	if err != nil {
		return err
	}
	p.expression, err = regexp.Compile(expression)
	return err
}

// file works out the segments. spansSegments has an entry for the variable after each
// literal but the last.
func (p *pattern) file(literals []string, spansSegments []bool) {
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
		all = all[:len(all)-1] // The last one is only how the rest begins.
	}
	p.isOpen = p.isOpen || len(all) > mostSegments
	p.segments = append([]segment(nil), all[:min(len(all), mostSegments)]...)
}

// key is the same for patterns that differ only in their variables' names.
func (p *pattern) key() string {
	if p.expression == nil {
		return p.text
	}
	return p.expression.String()
}

// mayMatch runs no regular expression, and is exact unless p is a template.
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

// directory is the length of the literal directories that p's paths begin with.
func (p *pattern) directory() int { return strings.LastIndexByte(p.head, '/') + 1 }

// compareReach puts an exact path first, and then the pattern with the most literal directories.
func compareReach(a, b *pattern) int {
	return cmp.Or(trueFirst(a.isExact(), b.isExact()), b.directory()-a.directory())
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// variables takes a path that p matches.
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
