// Package panics turns panics in user code into errors that hold the stack.
package panics

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// Err is wrapped by every error that stands for a panic.
var Err = errors.New("panic")

// Catch calls call, and returns its error, or its panic as an error that wraps Err.
func Catch(call func() error) (err error) {
	Guard(call, func(outcome error) { err = outcome })
	return err
}

// Guard calls call, and then calls done exactly once with its error or its panic. It does so
// also when call ends its goroutine, as testing.T.Fatal does, in which case Guard does not return.
func Guard(call func() error, done func(error)) {
	var err error
	returned := false
	defer func() {
		if !returned {
			switch value := recover().(type) {
			case nil:
				err = fmt.Errorf("%w: the goroutine exited\n%s", Err, debug.Stack())
			case error:
				err = fmt.Errorf("%w: %w\n%s", Err, value, debug.Stack())
			default:
				err = fmt.Errorf("%w: %v\n%s", Err, value, debug.Stack())
			}
		}
		done(err)
	}()
	err = call()
	returned = true
}
