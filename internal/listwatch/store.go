package listwatch

import "k8s.io/apimachinery/pkg/runtime"

// store is the Reflector's store. It keeps nothing, and passes all to the Sink.
type store[L runtime.Object] struct{ session *session[L] }

func (s store[L]) Add(obj any) error { return s.Update(obj) }

func (s store[L]) Update(obj any) error {
	s.session.sink.Put(obj.(runtime.Object))
	return nil
}

func (s store[L]) Delete(obj any) error {
	s.session.sink.Delete(obj.(runtime.Object))
	return nil
}

func (s store[L]) Replace(list []any, _ string) error {
	s.session.streamEnded()
	objs := make([]runtime.Object, len(list))
	for i, obj := range list {
		objs[i] = obj.(runtime.Object)
	}
	s.session.sink.Replace(objs)
	if s.session.streaming {
		s.session.watching()
	}
	return nil
}

// Resync is never called: the resync timer never fires.
func (s store[L]) Resync() error { return nil }
