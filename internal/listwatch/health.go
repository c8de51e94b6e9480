package listwatch

import (
	"context"
	"net/http/httptrace"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// syncOnceSent spares the first sync a round trip. A real server resumes from
// the list's resource version, so nothing is lost by counting the watch as open
// once it has a connection. A fake, which would lose events, never gets one.
func (s *session[L]) syncOnceSent(ctx context.Context) (_ context.Context, returned func()) {
	s.telling.Lock()
	defer s.telling.Unlock()
	if s.told || s.streaming {
		return ctx, func() {}
	}
	var once sync.Once
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { once.Do(s.watching) }}
	return httptrace.WithClientTrace(ctx, trace), func() { once.Do(func() {}) }
}

// reportIfSlow returns a function to call when the request has returned.
func (s *session[L]) reportIfSlow() (returned func()) {
	reported := make(chan struct{})
	timer := time.AfterFunc(SlowAfter, func() {
		defer close(reported)
		s.trouble(ErrSlow)
	})
	return func() {
		if !timer.Stop() {
			<-reported
		}
	}
}

// streamEnded stops the timing of a watch-list, however it ended.
func (s *session[L]) streamEnded() {
	if s.answered != nil {
		s.answered()
		s.answered = nil
	}
}

// backingOff hears that the Reflector is about to sleep. If no request has
// failed, the reason is a 429 that arrived inside the watch.
func (s *session[L]) backingOff() {
	s.streamEnded()
	if !s.refused {
		s.trouble(apierrors.NewTooManyRequests("the API server ended the watch with 429 Too Many Requests", 0))
	}
}

func (s *session[L]) trouble(err error) {
	s.telling.Lock()
	defer s.telling.Unlock()
	s.told, s.healthy = true, false
	s.sink.Trouble(err)
}

func (s *session[L]) watching() {
	s.telling.Lock()
	defer s.telling.Unlock()
	if !s.healthy {
		s.told, s.healthy = true, true
		s.sink.Watching()
	}
}

func (s *session[L]) isHealthy() bool {
	s.telling.Lock()
	defer s.telling.Unlock()
	return s.healthy
}
