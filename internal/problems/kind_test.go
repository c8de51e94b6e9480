package problems_test

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/problems"
)

// request returns the error of the nth attempt at a request, each of which has other particulars.
func request(n int, cause error) error {
	token := []string{"abc", "xyz"}[n%2]
	return &url.Error{
		Op:  "Get",
		URL: fmt.Sprintf("https://10.0.0.1:6443/api/v1/pods?resourceVersion=%d&continue=%s", n, token),
		Err: &net.OpError{Op: "read", Net: "tcp", Source: &net.TCPAddr{IP: net.IPv6loopback, Port: 40000 + n}, Err: cause},
	}
}

// indexPast returns the error of a panic whose text has length in it.
func indexPast(length int) error {
	return panics.Catch(func() error { return make([]error, length)[length] })
}

func TestParticularsDoNotChangeAProblem(t *testing.T) {
	for name, attempt := range map[string]func(n int) error{
		"a request":           func(n int) error { return request(n, syscall.ECONNRESET) },
		"a formatted request": func(n int) error { return errors.New(request(n, syscall.ECONNRESET).Error()) },
		"a count":             func(n int) error { return fmt.Errorf("attempt %d: %d objects are left", n, 700-n) },
		"a duration":          func(n int) error { return fmt.Errorf("no answer in %v", time.Duration(n)*777*time.Millisecond) },
		"a time": func(n int) error {
			return fmt.Errorf("it is %s, so it has expired", time.Unix(int64(n)<<20, 0).Format(time.RFC3339))
		},
		"an ID":            func(n int) error { return fmt.Errorf("refused, request id ab%02x-face-4b1d", n) },
		"a closing number": func(n int) error { return fmt.Errorf("Too large resource version: 900000, current: %d", n) },
		"an IPv6 address":  func(n int) error { return fmt.Errorf("dial tcp [fd00::%c]:443: timeout", 'a'+n%6) },
		"a generated name": func(n int) error { return fmt.Errorf("pod web-bcdf%c is pending", "ghjklmnp"[n%8]) },
		"a quoted name":    func(n int) error { return fmt.Errorf("pods %q is forbidden", []string{"web", "db"}[n%2]) },
		"a panic":          indexPast,
		"a topic":          func(n int) error { return problems.About(fmt.Sprint("item ", n), request(n, syscall.ECONNRESET)) },
		"a join":           func(n int) error { return problems.Join(request(n, syscall.ECONNRESET), indexPast(n)) },
	} {
		var d problems.Damper
		assert.Equal(t, true, d.Failed("", attempt(1)), name)
		for n := range 600 {
			assert.Equal(t, false, d.Failed("", attempt(n+2)), name)
			assert.Equal(t, false, d.Failed("", problems.Keep(attempt(n+2))), name)
		}
	}
}

func TestDifferentProblemsAreToldApart(t *testing.T) {
	var nilPointer *url.Error
	var seen []error
	for _, err := range []error{
		nilPointer,
		request(1, syscall.ECONNRESET),
		request(1, syscall.ECONNREFUSED),
		errors.New("the server answered 403 to the list"),
		errors.New("the server answered 500 to the list"),
		errors.New("exit status 1"),
		errors.New("exit status 137"),
		errors.New("pods is forbidden"),
		errors.New("secrets is forbidden"),
		errors.New("доступ запрещён"),
		errors.New("сервер недоступен"),
		panics.Catch(func() error { panic("the same words") }),
		panics.Catch(func() error { panic("the same words") }),
	} {
		for _, other := range seen {
			if problems.AreAlike(problems.Keep(err), problems.Keep(other)) {
				t.Errorf("%v is taken for %v", err, other)
			}
		}
		seen = append(seen, err)
	}
}

func TestFlappingHidesNoNewProblem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d problems.Damper
		news := 0
		for range 10_000 {
			if d.Failed("", syscall.ECONNRESET) {
				news++
			}
			d.Healed()
			time.Sleep(time.Second)
		}
		assert.Equal(t, true, news > 10 && news < 30, fmt.Sprint(news))
		assert.Equal(t, true, d.Failed("", syscall.ECONNREFUSED))
	})
}

func TestARefusalOfSeveralResourcesIsOneProblem(t *testing.T) {
	refusals := func(resources ...string) error {
		var set problems.Set
		for _, resource := range resources {
			set.Put(resource, problems.Keep(fmt.Errorf("failed to list: %s is forbidden", resource)))
		}
		return set.Err()
	}
	var d problems.Damper
	assert.Equal(t, true, d.Failed("", refusals("pods")))
	assert.Equal(t, false, d.Failed("", refusals("pods", "things.example.com")))
	assert.Equal(t, false, d.Failed("", fmt.Errorf("%w", refusals("secrets", "pods"))))
	assert.Equal(t, true, d.Failed("", fmt.Errorf("it is being deleted: %w", refusals("secrets", "pods"))))
	assert.Equal(t, false, d.Failed("", fmt.Errorf("it is being deleted: %w", refusals("pods"))))
	assert.Equal(t, true, d.Failed("", fmt.Errorf("%w", problems.About("pods", syscall.ECONNRESET))))
	assert.Equal(t, refusals("pods", "secrets").Error(), refusals("secrets", "pods").Error())
}
