package claims

// A Preparer is embedded by a subscriber that does nothing that a drain would undo, so a
// key for which it alone has been up was never served.
type Preparer[S comparable] struct{ subscriber S }

// NewPreparer returns the Preparer of one subscriber. It does not count for a type that embeds that
// subscriber in turn, because such a type may well do more.
func NewPreparer[S comparable](subscriber S) Preparer[S] { return Preparer[S]{subscriber} }

func (p Preparer[S]) isOf(subscriber S) bool { return p.subscriber == subscriber }

// OnlyPrepares reports whether subscriber embeds its own Preparer.
func OnlyPrepares[S comparable](subscriber S) bool {
	p, ok := any(subscriber).(interface{ isOf(S) bool })
	return ok && p.isOf(subscriber)
}
