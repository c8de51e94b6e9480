package listwatch

import (
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/tenure/tenure/internal/panics"
)

var (
	errHungUp      = errors.New("the connection closed without an answer")
	errDeferred    = errors.New("the server asked for a later try, as it does with 429 Too Many Requests")
	errClosedEarly = errors.New("the server closed it at once")
	errOverdue     = errors.New("the server has not ended it in time")
	// errReopen ends an attempt without being a failure.
	errReopen = errors.New("the watch is to be opened again")
)

// A watchEndError is the error of a watch that the server had accepted.
type watchEndError struct{ error }

func (e *watchEndError) Error() string { return "the watch ended: " + e.error.Error() }
func (e *watchEndError) Unwrap() error { return e.error }

// reword drops from err what differs with each request, which is the URL's query and the
// local port. They would make up most of the text in status, and say nothing of the cause.
func reword(err error) error {
	text := err.Error()
	var request *url.Error
	if errors.As(err, &request) {
		path, _, _ := strings.Cut(request.URL, "?")
		text = strings.ReplaceAll(text, request.URL, path)
	}
	var conn *net.OpError
	if errors.As(err, &conn) && conn.Source != nil {
		text = strings.ReplaceAll(text, conn.Source.String()+"->", "")
	}
	return &reworded{text: text, err: err}
}

type reworded struct {
	text string
	err  error
}

func (e *reworded) Error() string { return e.text }
func (e *reworded) Unwrap() error { return e.err }

// IsExpired reports whether err says that a resource version is too old. That only calls for a new
// list, and so is no trouble.
func IsExpired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }

// statusCode returns the HTTP status with which a server has answered, or zero if err is no answer.
func statusCode(err error) int32 {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		return status.Status().Code
	}
	return 0
}

// isAnswer reports whether err is a server's answer, and not a failure to get one.
func isAnswer(err error) bool { return statusCode(err) != 0 }

// isRefusal reports whether the server is healthy, and will not do what was asked.
func isRefusal(err error) bool {
	code := statusCode(err)
	isClientError := code != 0 && code < http.StatusInternalServerError && code != http.StatusTooManyRequests
	return isClientError || IsExpired(err)
}

// isUnavailable reports whether the request has failed to reach a healthy server.
func isUnavailable(err error) bool {
	return !isRefusal(err) && !errors.Is(err, panics.Err) && !errors.Is(err, errTable)
}

// isThrottled reports whether the server has asked for a later try.
func isThrottled(err error) bool {
	return apierrors.IsTooManyRequests(err) || errors.Is(err, errDeferred)
}

// isRetriedByClient reports whether err is of a sort that client-go retries by itself, so that a
// stock informer would not see it at once.
func isRetriedByClient(err error) bool {
	return errors.Is(err, errHungUp) || errors.Is(err, errDeferred)
}

// isClosedByServer reports whether err is one of the cut connections that client-go does not retry.
func isClosedByServer(err error) bool {
	return errors.Is(err, syscall.EPIPE) || strings.Contains(err.Error(), "http: server closed idle connection")
}

// IsOutage reports whether any other request to the same server would have failed too.
func IsOutage(err error) bool {
	code := statusCode(err)
	isFromGateway := code >= http.StatusBadGateway && code <= http.StatusGatewayTimeout
	return isFromGateway || affectsListsToo(err) || errors.As(err, new(*url.Error))
}

// affectsListsToo reports whether what has failed a watch is sure to fail a list as well.
func affectsListsToo(err error) bool {
	return isRetriedByClient(err) || isThrottled(err) || IsDelay(err) || utilnet.IsConnectionRefused(err)
}

// mayAffectOnlyWatches reports whether a list is worth trying in place of the watch that has failed
// with err.
func mayAffectOnlyWatches(err error) bool {
	isAboutVersion := IsExpired(err) || isVersionTooLarge(err)
	return !affectsListsToo(err) && !isAboutVersion && !errors.Is(err, errReopen)
}

// isBrokenStream reports whether a watch was ended by its connection. client-go passes on only the
// text of that error, in the same form as for an event that it cannot decode.
func isBrokenStream(err error) bool {
	if isConnectionLost(err) {
		return true
	}
	mentions := func(words string) bool { return strings.Contains(err.Error(), words) }
	transportErrors := []string{"stream error: ", "http2: ", "read tcp ", "tls: "}
	return apierrors.HasStatusCause(err, "ClientWatchDecoding") && slices.ContainsFunc(transportErrors, mentions)
}

// isConnectionLost reports whether a watch's server has been out of reach for an unknown time.
func isConnectionLost(err error) bool {
	return errors.Is(err, errOverdue) || utilnet.IsHTTP2ConnectionLost(err)
}

// isVersionTooLarge reports whether the server's cache is behind the version that was asked for.
func isVersionTooLarge(err error) bool {
	if apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) {
		return true
	}
	// Old servers say so only in the message.
	return apierrors.IsTimeout(err) && strings.Contains(err.Error(), "Too large resource version")
}
