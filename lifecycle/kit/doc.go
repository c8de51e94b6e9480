// Package kit has the parts that this module's own adapters are made of, so that
// you can build yours in the same way:
//
//   - [Values] holds a value for each key, for as long as its scope lives.
//   - [Queue] is a retrying work queue that lives in a scope.
//   - [Driver] runs a subscriber for a program that has no Lifecycle.
//
// An adapter that uses them needs no cancel map, retry loop or WaitGroup.
package kit
