package problems

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"slices"
)

const (
	// An error with a longer text than this is not held on to. A shorter one is, even if its
	// text is cut, so that errors.As finds a server's long list of invalid fields.
	longestCause = 32 << 10
	// mostCauses bounds what is kept of an error that joins any number of others.
	mostCauses = 32
)

// A Mark is a wrapper that says something of its error, and is put back after a cut.
type Mark interface{ Mark(err error) error }

// A kept error stands for one that is stored. Its text is fixed, so printing or comparing it
// calls no user code.
type kept struct {
	text   string
	kind   kind
	causes []error
	// dropped are the errors whose text was too long to hold on to.
	dropped []fingerprint
}

type fingerprint struct {
	of   reflect.Type
	text [sha256.Size]byte
}

func fingerprintOf(err error, text string) fingerprint {
	return fingerprint{reflect.TypeOf(err), sha256.Sum256([]byte(text))}
}

func (e *kept) Error() string   { return e.text }
func (e *kept) Unwrap() []error { return e.causes }

// Is finds an error that was dropped, by its type and text.
func (e *kept) Is(target error) bool {
	return len(e.dropped) > 0 && slices.Contains(e.dropped, fingerprintOf(target, fmt.Sprint(target)))
}

// Keep returns err in the form in which to store it. The result has at most MaxText of its
// text, and holds only those errors of its chain whose own texts are not far longer. It calls
// user code, unless err came from Keep or stands for several.
func Keep(err error) error {
	switch err := err.(type) { //nolint:errorlint // a wrapped one has a text of its own
	case nil, *kept, *summary:
		return err
	case *topicError:
		return About(err.topic, Keep(err.err))
	}
	text := textOf(err)
	e := &kept{text: clip(text, MaxText)}
	e.kind = kindOf(err, e.text)
	e.keepCauses(err, text)
	return e
}

// textOf survives a nil pointer. Unlike fmt.Sprint, it makes no copy of the text.
func textOf(err error) (text string) {
	defer func() {
		if recover() != nil {
			text = fmt.Sprint(err)
		}
	}()
	return err.Error()
}

func (e *kept) keepCauses(err error, text string) {
	switch {
	case err == nil, len(e.causes)+len(e.dropped) >= mostCauses:
		return
	case len(text) <= longestCause:
		e.causes = append(e.causes, err)
		return
	}
	e.dropped = append(e.dropped, fingerprintOf(err, text))
	if mark, ok := err.(Mark); ok {
		e.causes = append(e.causes, mark.Mark(errors.New(e.text)))
	}
	var causes []error
	switch err := err.(type) { //nolint:errorlint // this is the walk of the chain
	case interface{ Unwrap() error }:
		causes = []error{err.Unwrap()}
	case interface{ Unwrap() []error }:
		causes = err.Unwrap()
	case interface{ Errors() []error }: // an Aggregate of apimachinery
		causes = err.Errors()
	}
	for _, cause := range causes[:min(len(causes), mostCauses)] {
		e.keepCauses(cause, textOf(cause))
	}
}

// Weight returns the length of a stored error's text, or zero if it is not from this package.
// It calls no user code.
func Weight(err error) (bytes int) {
	switch err := err.(type) { //nolint:errorlint // as in Keep
	case *kept:
		return len(err.text)
	case *topicError:
		return Weight(err.err)
	case *summary:
		for _, shown := range err.shown {
			bytes += Weight(shown)
		}
	}
	return bytes
}

// Bound is Keep for an error that callers may compare with ==. It returns err itself if its
// text is short and can be had without a panic, as that of a nil pointer cannot.
func Bound(err error) (bounded error) {
	defer func() {
		if recover() != nil {
			bounded = Keep(err)
		}
	}()
	if err != nil && len(err.Error()) > MaxText {
		return Keep(err)
	}
	return err
}

// areSame reports whether two stored errors are known to say the same. It calls no user code.
func areSame(a, b error) bool {
	switch a := a.(type) { //nolint:errorlint // only the outermost has the whole text
	case *kept:
		b, ok := b.(*kept) //nolint:errorlint // as above
		return ok && a.text == b.text
	case *topicError:
		b, ok := b.(*topicError) //nolint:errorlint // as above
		return ok && a.topic == b.topic && areSame(a.err, b.err)
	}
	return false
}
