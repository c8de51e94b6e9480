package adapter

// Private holds what an exported type shares with the other adapters, and not with users. The
// type embeds it under an unexported alias, so that only PrivateOf can reach the value.
type Private[T any] struct{ value T }

func (p *Private[T]) private() *T { return &p.value }

// PrivateOf returns the value in the Private that holder embeds.
func PrivateOf[T any](holder interface{ private() *T }) *T { return holder.private() }

// Without this reference, linters take the method for unused. They do not follow generic interfaces.
var _ = (*Private[struct{}]).private
