package listwatch

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/panics"
)

const (
	// Thousands of watches break together, so their retries skip the two shortest delays.
	firstBackoff backoff.Backoff = 2
	// A watch that fails after this long starts its backoff over.
	recoveredAfter    = 10 * time.Second
	longestRetryAfter = 5 * time.Minute
	// A failure that one more try usually mends is reported only after this many.
	quietFailures = 3
)

var (
	errHungUp      = errors.New("the connection closed without an answer")
	errDeferred    = errors.New("the server asked for a later try, as it does with 429 Too Many Requests")
	errClosedEarly = errors.New("the server closed it at once")
	errOverdue     = errors.New("the server has not ended it in time")
	// errReopen ends an attempt without being a failure.
	errReopen = errors.New("the watch is to be opened again")
)

// An endError is that of a watch which had been opened.
type endError struct{ error }

func (e *endError) Error() string { return "the watch ended: " + e.error.Error() }
func (e *endError) Unwrap() error { return e.error }

// succeeded forgets the failures so far.
func (l *loop[L, I]) succeeded() {
	l.delay = firstBackoff
	l.failures = 0
	l.pollAt = 1
	l.isUnsteady = false
}

// failed decides whether to resume or to list, and whether err is worth reporting.
func (l *loop[L, I]) failed(err error) {
	if l.isResumed && IsExpired(err) { // whatever went before is over, and only a list is needed
		l.succeeded()
	}
	l.failures++
	l.isHeld.Store(false)
	wasOpen := errors.As(err, new(*endError))
	if l.inOutage && isRefusal(err) {
		l.member.Recovered()
	}
	l.inOutage = isUnavailable(err) && !wasOpen
	if l.inOutage {
		l.member.Unavailable(l.sentAt)
	}

	// A watch that keeps failing at the same version may be stuck on an event there.
	if wasOpen && !isThrottled(err) {
		l.badEnds = min(l.badEnds+1, 2)
	}
	isStuck := l.badEnds > 1
	if isRefusal(err) || isTooLarge(err) || errors.Is(err, panics.Err) || isStuck {
		l.mustList = true
	}
	if !isWatchesAlone(err) { // one odd error in an outage is no reason to list
		l.pollAt = max(l.pollAt, l.failures+1)
	}
	// From here on, lists are spaced as a Reflector's are, up to half its longest backoff.
	if l.failures == 2 && (l.mustList || isWatchesAlone(err)) {
		l.delay = max(l.delay, firstBackoff+2)
	}

	switch {
	case (IsExpired(err) || isTurnedAway(err)) && l.failures <= quietFailures:
	case wasOpen && l.failures == 1 && !isThrottled(err) && !isTooLarge(err): // as when a server goes away
	default:
		l.isUnsteady = l.isUnsteady || wasOpen && !IsExpired(err)
		l.tell(failing, reword(err))
	}
}

// backOff blocks until the next attempt is due, or ctx ends. In an outage, that is as soon as
// any other loop finds the server back.
func (l *loop[L, I]) backOff(ctx context.Context, err error) {
	if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
		backoff.Sleep(ctx, min(time.Duration(seconds)*time.Second, longestRetryAfter))
	}
	// A failure that was slow to come, as after client-go's own waits, needs no more backoff.
	if l.inOutage && l.wasSlow && l.member.TakeProbe() {
		return
	}
	rest, cancel := context.WithTimeout(ctx, l.delay.Next())
	defer cancel()
	if l.inOutage {
		l.member.AwaitRecovery(rest, l.sentAt)
	} else {
		<-rest.Done()
	}
}

// reword drops from err what differs with each request, which is the URL's query and the
// local port. They would make up most of the text in status, and say nothing of the cause.
func reword(err error) error {
	text := err.Error()
	if request := new(url.Error); errors.As(err, &request) {
		path, _, _ := strings.Cut(request.URL, "?")
		text = strings.ReplaceAll(text, request.URL, path)
	}
	if conn := new(net.OpError); errors.As(err, &conn) && conn.Source != nil {
		text = strings.ReplaceAll(text, conn.Source.String()+"->", "")
	}
	return &reworded{text, err}
}

type reworded struct {
	text string
	err  error
}

func (e *reworded) Error() string { return e.text }
func (e *reworded) Unwrap() error { return e.err }

// IsExpired reports whether err only asks for a new list, and so is no trouble.
func IsExpired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }

// statusCode is zero for an error that is not the answer of a server.
func statusCode(err error) int32 {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		return status.Status().Code
	}
	return 0
}

// isRefusal is true if the server is well, and will not do what was asked.
func isRefusal(err error) bool {
	code := statusCode(err)
	return IsExpired(err) || code != 0 && code < http.StatusInternalServerError && code != http.StatusTooManyRequests
}

// isUnavailable is true if the request did not reach a server that is well.
func isUnavailable(err error) bool {
	return !isRefusal(err) && !errors.Is(err, panics.Err) && !errors.Is(err, errTable)
}

func isThrottled(err error) bool {
	return apierrors.IsTooManyRequests(err) || errors.Is(err, errDeferred)
}

// isTurnedAway is true of the failures that client-go retries by itself.
func isTurnedAway(err error) bool { return errors.Is(err, errHungUp) || errors.Is(err, errDeferred) }

// isClosedByServer is true of the cut connections that client-go does not retry.
func isClosedByServer(err error) bool {
	return errors.Is(err, syscall.EPIPE) || strings.Contains(err.Error(), "http: server closed idle connection")
}

// IsOutage reports whether err would have met any other request to the same server.
func IsOutage(err error) bool {
	code := statusCode(err)
	isGateways := code >= http.StatusBadGateway && code <= http.StatusGatewayTimeout
	return isGateways || hitsListsAndWatches(err) || errors.As(err, new(*url.Error))
}

func hitsListsAndWatches(err error) bool {
	return isTurnedAway(err) || isThrottled(err) || IsDelay(err) || utilnet.IsConnectionRefused(err)
}

// isWatchesAlone is true if a list might work where a watch has failed.
func isWatchesAlone(err error) bool {
	return !hitsListsAndWatches(err) && !IsExpired(err) && !isTooLarge(err) && !errors.Is(err, errReopen)
}

// isBrokenStream is true if a watch was ended by its connection. client-go passes on only the
// text of that error, in the same form as for an event that it cannot decode.
func isBrokenStream(err error) bool {
	isTransports := func(word string) bool { return strings.Contains(err.Error(), word) }
	words := []string{"stream error: ", "http2: ", "read tcp ", "tls: "}
	return isSilentLoss(err) || apierrors.HasStatusCause(err, "ClientWatchDecoding") && slices.ContainsFunc(words, isTransports)
}

// isSilentLoss is true if a watch's server has been out of reach for an unknown time.
func isSilentLoss(err error) bool {
	return errors.Is(err, errOverdue) || utilnet.IsHTTP2ConnectionLost(err)
}

// isTooLarge reports whether the server's cache is behind. Old servers say so
// only in the message.
func isTooLarge(err error) bool {
	return apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) ||
		apierrors.IsTimeout(err) && strings.Contains(err.Error(), "Too large resource version")
}
