package router

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/gorilla/mux"
)

// splitTemplate returns the text around each pair of outer braces as literals, and the text within
// them as variables. There is one literal more than there are variables.
func splitTemplate(template string) (literals, variables []string) {
	depth, from := 0, 0
	for i := range len(template) {
		switch template[i] {
		case '{':
			depth++
			if depth == 1 {
				literals = append(literals, template[from:i])
				from = i + 1
			}
		case '}':
			depth--
			if depth == 0 {
				variables = append(variables, template[from:i])
				from = i + 1
			}
		}
	}
	return append(literals, template[from:]), variables
}

// steps estimates the work that re does for each character of a path.
func steps(re *syntax.Regexp) int {
	n := 1
	switch re.Op {
	case syntax.OpLiteral:
		n = len(re.Rune)
	case syntax.OpCharClass:
		n = max(1, len(re.Rune)/8)
	}
	for _, sub := range re.Sub {
		n += steps(sub)
	}
	if re.Op == syntax.OpRepeat {
		return (n - 1) * max(re.Min, re.Max, 1)
	}
	return n
}

// mayMatchSlash reports whether some text that re matches may hold a slash.
func mayMatchSlash(re *syntax.Regexp) bool {
	switch re.Op {
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return true
	case syntax.OpLiteral:
		return slices.Contains(re.Rune, '/')
	case syntax.OpCharClass:
		return isInClass(re.Rune, '/')
	}
	return slices.ContainsFunc(re.Sub, mayMatchSlash)
}

// isInClass reports whether r is in ranges, which holds pairs of a first and a last character.
func isInClass(ranges []rune, r rune) bool {
	for pair := range slices.Chunk(ranges, 2) {
		if pair[0] <= r && r <= pair[1] {
			return true
		}
	}
	return false
}

// parseTemplate checks and compiles p.text, and fills in the rest of p.
func (p *pattern) parseTemplate() error {
	if len(p.text) > maxTemplateBytes {
		return fmt.Errorf("the template has %d bytes, and the limit is %d", len(p.text), maxTemplateBytes)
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
	if p.steps > maxSteps {
		return fmt.Errorf("the template's patterns repeat to %d steps, and the limit is %d", p.steps, maxSteps)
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
	p.setSegments(literals, spansSegments)
	return nil
}

// parseVariable parses the regular expression of one variable. It refuses one that is complete only
// together with the text around it, because that could match paths which lack the template's
// literal parts.
func parseVariable(variable string) (*syntax.Regexp, error) {
	_, expression, _ := strings.Cut(variable, ":")
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil, err
	}
	_, err = syntax.Parse("(?:"+expression+")", syntax.Perl)
	return parsed, err
}

// compile sets p.expression and p.names. It leaves the syntax to gorilla/mux, which Fission uses.
func (p *pattern) compile() (err error) {
	defer func() {
		// gorilla/mux refuses a capturing group with a panic.
		if recover() != nil {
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
