package router

import (
	"regexp/syntax"
	"slices"
)

// splitTemplate returns the text around each pair of outer braces, and within it.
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

// isInClass takes pairs of a first and a last character.
func isInClass(ranges []rune, r rune) bool {
	for pair := range slices.Chunk(ranges, 2) {
		if pair[0] <= r && r <= pair[1] {
			return true
		}
	}
	return false
}
