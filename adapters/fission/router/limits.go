package router

import (
	"fmt"
	"regexp/syntax"
	"strings"
)

// Compiling and matching a template costs more than its length suggests.
const (
	longestPath     = 8192
	longestTemplate = 1024
	mostSteps       = 2000 // in its regular expressions, with their repeats written out
)

func checkSize(path string) error {
	literals, variables := splitTemplate(path)
	if len(path) > longestPath {
		return fmt.Errorf("the path has %d bytes, and the limit is %d", len(path), longestPath)
	}
	if len(path) > longestTemplate && literals[0] != path {
		return fmt.Errorf("the template has %d bytes, and the limit is %d", len(path), longestTemplate)
	}
	total := 0
	for _, variable := range variables {
		_, pattern, _ := strings.Cut(variable, ":")
		if parsed, err := syntax.Parse(pattern, syntax.Perl); err == nil { // compile says what is wrong
			total += steps(parsed)
		}
	}
	if total > mostSteps {
		return fmt.Errorf("the template's patterns repeat to %d steps, and the limit is %d", total, mostSteps)
	}
	return nil
}

func steps(re *syntax.Regexp) int {
	n := 1
	if re.Op == syntax.OpLiteral || re.Op == syntax.OpCharClass {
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

// splitTemplate returns the text around each pair of outer braces, and within it.
func splitTemplate(template string) (literals, variables []string) {
	depth, from := 0, 0
	for i := range len(template) {
		switch template[i] {
		case '{':
			if depth++; depth == 1 {
				literals, from = append(literals, template[from:i]), i+1
			}
		case '}':
			if depth--; depth == 0 {
				variables, from = append(variables, template[from:i]), i+1
			}
		}
	}
	return append(literals, template[from:]), variables
}
