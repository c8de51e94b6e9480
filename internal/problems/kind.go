package problems

import (
	"errors"
	"fmt"
	"hash"
	"hash/fnv"
	"io"
	"reflect"
	"strings"
	"unicode"
)

// A Kind says what a problem is. Two errors have the same Kind if they differ only in the
// particulars of one attempt, such as an address, a URL's query, a count, a time or an ID. So a
// problem has changed if its Kind has, for the log, Events and observers alike.
type Kind uint64

// KindOf returns err's Kind. It calls user code, unless all of err came from Keep.
func KindOf(err error) Kind {
	sum := fnv.New64a()
	switch err := err.(type) { //nolint:errorlint // a wrapped one has a text of its own
	case nil:
		return 0
	case *kept:
		return err.kind
	case *topicError:
		fmt.Fprint(sum, err.topic, " ", KindOf(err.err))
	case *summary:
		fmt.Fprint(sum, err.count)
		for _, shown := range err.shown {
			fmt.Fprint(sum, " ", KindOf(shown))
		}
	default:
		return kindOf(err, clip(textOf(err), MaxText))
	}
	return Kind(sum.Sum64())
}

// AreAlike reports whether two stored errors are known to be of one Kind. It calls no user code.
func AreAlike(a, b error) bool { return isKept(a) && isKept(b) && KindOf(a) == KindOf(b) }

func isKept(err error) bool {
	switch err := err.(type) { //nolint:errorlint // as in KindOf
	case *kept:
		return true
	case *topicError:
		return isKept(err.err)
	case *summary:
		for _, shown := range err.shown {
			if !isKept(shown) {
				return false
			}
		}
		return true
	}
	return false
}

// kindOf works on the text, because much code formats a cause in place of wrapping it.
func kindOf(err error, text string) Kind {
	sum := fnv.New64a()
	fmt.Fprint(sum, codeOf(err))
	text, stack, isPanic := strings.Cut(text, "\ngoroutine ")
	writeEssence(sum, text)
	if isPanic {
		fmt.Fprint(sum, panicSite(stack))
	} else {
		fmt.Fprint(sum, closingNumber(text))
	}
	return Kind(sum.Sum64())
}

// closingNumber returns the last word of text if it is a number. That is most often the deepest
// cause's code, as in "exit status 137".
func closingNumber(text string) string {
	last := text[strings.LastIndexByte(text, ' ')+1:]
	if strings.TrimFunc(last, unicode.IsDigit) != "" {
		return ""
	}
	return last
}

// codeOf returns the value of err's deepest cause if that is a number, as a syscall.Errno is.
func codeOf(err error) (code int64) {
	defer func() { _ = recover() }() // Unwrap panics on a nil pointer
	for range mostCauses {
		cause := errors.Unwrap(err)
		if cause == nil {
			break
		}
		err = cause
	}
	switch value := reflect.ValueOf(err); {
	case value.CanInt():
		return value.Int()
	case value.CanUint():
		return int64(value.Uint()) //nolint:gosec // it is only compared
	}
	return 0
}

// panicSite returns the file and line of the function in stack that has panicked. Each frame has
// two lines: the call, and where it is.
func panicSite(stack string) string {
	_, frames, _ := strings.Cut(stack, "\npanic(")
	const ofPanic, ofCaller = 2, 2
	lines := strings.SplitN(frames, "\n", ofPanic+ofCaller+1)
	if len(lines) < ofPanic+ofCaller {
		return ""
	}
	return lines[ofPanic+ofCaller-1]
}

// writeEssence writes the words of text that are not particulars.
func writeEssence(sum hash.Hash64, text string) {
	for field := range strings.FieldsSeq(text) {
		if strings.Contains(field, "/") {
			field, _, _ = strings.Cut(field, "?")
		}
		for word := range strings.FieldsFuncSeq(field, isBetweenWords) {
			word = strings.Trim(word, joiners)
			if word != "" && !isParticular(word) {
				_, _ = io.WriteString(sum, word+" ") // a hash never fails
			}
		}
	}
}

// joiners keep an address, a time or an ID in one word.
const joiners = "-.:_"

func isBetweenWords(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(joiners, r)
}

// isParticular is true of a number, and of a word that has more digits than a name such as "web-2"
// does. It is false of an HTTP status, which says what went wrong.
func isParticular(word string) bool {
	const mostDigitsInAName = 3
	digits := 0
	var isMixed, followsDigit bool
	for _, r := range word {
		isMixed = isMixed || followsDigit && unicode.IsLetter(r)
		followsDigit = unicode.IsDigit(r)
		if followsDigit {
			digits++
		}
	}
	isStatus := len(word) == 3 && digits == 3 && (word[0] == '4' || word[0] == '5')
	isNumber := word[0] >= '0' && word[0] <= '9'
	return !isStatus && (isNumber || isMixed || digits > mostDigitsInAName)
}
