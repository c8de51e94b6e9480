package problems

import (
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"reflect"
	"slices"
	"strings"
	"unicode"
)

// A kind says what a problem is. Two errors are of one kind if they differ only in the particulars
// of an attempt, such as a URL, a count, a time or a name. A problem has changed if its kind has,
// for the log, Events and observers alike.
type kind uint64

// kindsOf returns the kind of each problem that err shows. Topics do not count, so an outage is one
// problem however many resources it hits. It calls user code, unless all of err came from Keep.
func kindsOf(err error) (all []kind) {
	switch err := err.(type) { //nolint:errorlint // a wrapped one has a text of its own
	case nil:
		return nil
	case *kept:
		return []kind{err.kind}
	case *topicError:
		if refusal, ok := refusalKind(err); ok {
			return []kind{refusal}
		}
		return kindsOf(err.err)
	case *summary:
		for _, shown := range err.shown {
			all = append(all, kindsOf(shown)...)
		}
		return all
	}
	text := clip(textOf(err), MaxText)
	if kinds, ok := wrappedKinds(err, text); ok {
		return kinds
	}
	return []kind{kindOf(err, text)}
}

// refusalKind returns the kind of an error which says that the resource of its topic is forbidden, and
// reports false for any other error. The resource does not count there either, so a missing RoleBinding
// is one problem.
func refusalKind(e *topicError) (_ kind, ok bool) {
	const predicate = " is forbidden"
	switch e.err.(type) { //nolint:errorlint // as in kindsOf
	case *topicError, *summary:
		return 0, false
	}
	resource, _, _ := strings.Cut(e.topic, " ")
	text := clip(textOf(e.err), MaxText)
	before, after, ok := strings.Cut(text, resource+predicate)
	if !ok {
		return 0, false
	}
	return kindOf(nil, before+predicate+after), true
}

// wrappedKinds returns the kinds of an error that wraps the result of About, Join or Set.Err, and has
// that result's text within its own. They are the kinds of that result, and one for the words around it
// if there are any. So a start that fails with its reported problems adds no new one. It reports false
// for any other error, and calls user code.
func wrappedKinds(err error, text string) (all []kind, ok bool) {
	inner := wrappedProblems(err)
	if inner == nil {
		return nil, false
	}
	before, after, ok := strings.Cut(text, inner.Error())
	if !ok {
		return nil, false
	}
	all = kindsOf(inner)
	if around := before + after; around != "" {
		all = append(all, kindOf(nil, around))
	}
	return all, true
}

// wrappedProblems returns the first summary or topicError in err's chain of single causes, or nil.
func wrappedProblems(err error) error {
	// Unwrap panics on a nil pointer, which then wraps nothing.
	defer func() { _ = recover() }()
	for range mostCauses {
		err = errors.Unwrap(err)
		switch err.(type) { //nolint:errorlint // this is the walk of the chain
		case nil, *summary, *topicError:
			return err
		}
	}
	return nil
}

// AreAlike reports whether two stored errors are known to be the same problem. It calls no user code.
func AreAlike(a, b error) bool {
	return isKept(a) && isKept(b) && slices.Equal(kindsOf(a), kindsOf(b))
}

// isKept reports whether every problem that err shows came from Keep.
func isKept(err error) bool {
	switch err := err.(type) { //nolint:errorlint // as in kindsOf
	case *kept:
		return true
	case *topicError:
		return isKept(err.err)
	case *summary:
		return !slices.ContainsFunc(err.shown, func(shown error) bool { return !isKept(shown) })
	}
	return false
}

// kindOf returns the kind of one error, whose text is given. It works mostly on that text, because much
// code formats a cause in place of wrapping it. Of a panic's stack, only the place of the panic counts.
func kindOf(err error, text string) kind {
	text, stack, _ := strings.Cut(text, "\ngoroutine ")
	sum := fnv.New64a()
	fmt.Fprint(sum, codeOf(err), panicSite(stack))
	writeWithoutParticulars(sum, text)
	return kind(sum.Sum64())
}

// codeOf returns the value of err's deepest cause if that is a number, as a syscall.Errno is.
func codeOf(err error) (code int64) {
	// Unwrap panics on a nil pointer, which then has no code.
	defer func() { _ = recover() }()
	for range mostCauses {
		cause := errors.Unwrap(err)
		if cause == nil {
			break
		}
		err = cause
	}
	value := reflect.ValueOf(err)
	switch {
	case value.CanInt():
		return value.Int()
	case value.CanUint():
		return int64(value.Uint()) //nolint:gosec // it is only compared
	}
	return 0
}

// panicSite returns the file and line of the function in stack that has panicked, or "".
func panicSite(stack string) string {
	// Each frame has two lines: the call, and then its place. Lines 0 and 1 are the frame of panic
	// itself, and lines 2 and 3 that of the function which called it.
	const place = 3
	_, frames, _ := strings.Cut(stack, "\npanic(")
	lines := strings.SplitN(frames, "\n", place+2)
	if len(lines) <= place {
		return ""
	}
	return lines[place]
}

// writeWithoutParticulars writes the words of text that say what the problem is.
func writeWithoutParticulars(to io.Writer, text string) {
	previous := ""
	for field := range strings.FieldsSeq(text) {
		isQuotedName := strings.Count(field, `"`) == 2
		if isQuotedName || strings.Contains(field, "://") {
			continue
		}
		for word := range strings.FieldsFuncSeq(field, isBetweenWords) {
			if isCode(previous, word) || !isParticular(word) {
				fmt.Fprint(to, word, " ")
			}
			previous = word
		}
	}
}

// isBetweenWords reports whether r parts two words. The punctuation within an address, a time or an ID
// does not.
func isBetweenWords(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-.:_", r)
}

// isCode reports whether word says what went wrong, as in "exit status 137" or "HTTP 403". That is
// taken to be so for a short word that follows one of a few others.
func isCode(previous, word string) bool {
	const longest = len("1045:")
	introducers := []string{"answered", "code", "errno", "error", "got", "http", "returned", "signal", "status"}
	if len(word) > longest {
		return false
	}
	return slices.Contains(introducers, strings.ToLower(strings.TrimSuffix(previous, ":")))
}

// isParticular reports whether word may differ between two attempts that meet the same problem.
func isParticular(word string) bool {
	hasDigit := strings.ContainsFunc(word, unicode.IsDigit)
	isIPv6 := strings.Contains(word, "::")
	isPunctuation := !strings.ContainsFunc(word, unicode.IsLetter)
	return hasDigit || isIPv6 || isPunctuation || isGeneratedName(word)
}

// isGeneratedName reports whether word ends in a dash and the five characters that the API server
// appends to a generateName, which are never vowels.
func isGeneratedName(word string) bool {
	const length = 5
	word = strings.TrimRight(word, ".:")
	suffix := word[strings.LastIndexByte(word, '-')+1:]
	return len(suffix) == length && len(word) > length && !strings.ContainsAny(suffix, "aeiouy")
}
