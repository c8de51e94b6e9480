package wire

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
)

// A stream is a watch that informerset reads through Await and Next, on its own goroutine.
type stream struct {
	body    peeker
	frames  frames
	objects runtime.Decoder
	isAhead bool // frames has read a part of the next event

	isStopped atomic.Bool
	wrapping  sync.Once
	wrapper   watch.Interface // nil unless ResultChan has been called
}

// Await blocks until an event begins to arrive, or the watch has ended. It calls nothing but the
// body, because informerset wants to wait on a small stack.
func (s *stream) Await() {
	if !s.isAhead && s.body.peeked == 0 && s.body.err == nil {
		s.body.peeked, s.body.err = s.body.ReadCloser.Read(s.body.first[:])
	}
}

// A peeker is a body whose next byte may have been read already.
type peeker struct {
	io.ReadCloser
	first  [1]byte
	peeked int   // 1 if first has yet to be passed on, and otherwise 0
	err    error // of the read that tried to fill first
}

func (p *peeker) Read(buf []byte) (int, error) {
	switch {
	case p.peeked > 0 && len(buf) > 0:
		p.peeked = 0
		return copy(buf, p.first[:]), nil
	case p.err != nil:
		return 0, p.err
	}
	return p.ReadCloser.Read(buf)
}

// Next blocks until there is an event, and reports false once the watch has ended. An error that
// is no ordinary end becomes the last event, in the form that client-go gives it.
func (s *stream) Next() (watch.Event, bool) {
	kind, obj, err := s.Decode()
	if err == nil {
		return watch.Event{Type: kind, Object: obj}, true
	}
	isCut := errors.Is(err, io.ErrUnexpectedEOF) || utilnet.IsProbableEOF(err) || utilnet.IsTimeout(err)
	hasEnded := s.isStopped.Load() || isCut
	s.Close()
	if hasEnded {
		return watch.Event{}, false
	}
	status := reporter().AsObject(fmt.Errorf("unable to decode an event from the watch stream: %w", err))
	return watch.Event{Type: watch.Error, Object: status}, true
}

// reporter returns what client-go turns the errors of a watch into events with.
func reporter() watch.Reporter {
	return apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")
}

// Decode implements watch.Decoder.
func (s *stream) Decode() (watch.EventType, runtime.Object, error) {
	if s.isStopped.Load() {
		return "", nil, io.EOF
	}
	event, err := s.frames.next()
	if err != nil {
		return "", nil, err
	}
	s.isAhead = s.frames.isAhead()
	switch kind := watch.EventType(event.Type); kind {
	case watch.Added, watch.Modified, watch.Deleted, watch.Bookmark, watch.Error:
		obj, err := runtime.Decode(s.objects, event.Object.Raw)
		return kind, obj, err
	}
	return "", nil, fmt.Errorf("an event has the type %q", event.Type)
}

// Close implements watch.Decoder. It ends a call of Next, from any goroutine.
func (s *stream) Close() {
	wasStopped := s.isStopped.Swap(true)
	if !wasStopped {
		_ = s.body.Close()
	}
}

// ResultChan implements watch.Interface, for a caller that does not know Next. It starts the goroutine
// that Next does without.
func (s *stream) ResultChan() <-chan watch.Event {
	s.wrapping.Do(func() { s.wrapper = watch.NewStreamWatcher(s, reporter()) })
	return s.wrapper.ResultChan()
}

// Stop implements watch.Interface. A later ResultChan returns a closed channel, and starts no
// goroutine.
func (s *stream) Stop() {
	s.Close()
	s.wrapping.Do(func() { s.wrapper = watch.NewEmptyWatch() })
	s.wrapper.Stop()
}
