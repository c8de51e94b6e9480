package problems

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"
)

// mostCauses bounds what is kept of an error that joins any number of others.
const mostCauses = 32

// A kept error stands for one that is stored. Its text is fixed, so printing or comparing it
// calls no user code.
type kept struct {
	text   string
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

// Keep returns err in the form in which to store it. If its text is over MaxText, the result
// holds only the start of that text, and the causes whose own texts are short. It calls user
// code, unless err is from this package.
func Keep(err error) error {
	switch err.(type) { //nolint:errorlint // a wrapped one has a text of its own
	case nil, *kept, *summary, *topicError:
		return err
	}
	text := fmt.Sprint(err) // which survives a nil pointer
	if len(text) <= MaxText {
		return &kept{text: text, causes: []error{err}}
	}
	e := &kept{text: clip(text, MaxText)}
	e.keepCauses(err, text)
	return e
}

func (e *kept) keepCauses(err error, text string) {
	switch {
	case err == nil, len(e.causes)+len(e.dropped) >= mostCauses:
		return
	case len(text) <= MaxText:
		e.causes = append(e.causes, err)
		return
	}
	e.dropped = append(e.dropped, fingerprintOf(err, text))
	var causes []error
	switch err := err.(type) { //nolint:errorlint // this is the walk of the chain
	case interface{ Unwrap() error }:
		causes = []error{err.Unwrap()}
	case interface{ Unwrap() []error }:
		causes = err.Unwrap()
	}
	for _, cause := range causes[:min(len(causes), mostCauses)] {
		e.keepCauses(cause, fmt.Sprint(cause))
	}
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
