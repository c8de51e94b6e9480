// Package problems keeps the errors that a tenant can multiply from flooding status and logs.
//
//   - [Keep] turns an error into one of bounded size that is safe to store, compare and print.
//   - A [Set] holds any number of errors by topic, and [Join] sums several up in a bounded text.
//   - [AreAlike] says whether two errors are the same problem, whatever their particulars.
//   - A [Damper] says which problems are news, and so worth a log line or an Event.
//
// An error's methods are user code, which must not run under a lock. So each function here says
// whether it calls them, and the errors that it returns format lazily.
package problems
