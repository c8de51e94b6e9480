package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/lifecycle"
)

const checkTimeout = 30 * time.Second

// A check looks at the platform once. It says what it saw, and whether that is
// what the tour promised.
type check func() (seen string, holds bool)

// do runs action, unless the tour has failed.
func (t *tour) do(action func() error) {
	if t.err == nil {
		t.err = action()
	}
}

func (t *tour) say(line string) {
	t.do(func() error {
		_, err := fmt.Fprintln(t.out, line)
		return err
	})
}

func (t *tour) heading(text string) { t.say("== " + text) }

// expect waits until c holds, and prints what it saw then.
func (t *tour) expect(ctx context.Context, c check) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	for t.err == nil {
		seen, holds := c()
		if holds {
			t.say("   " + seen)
			return
		}
		select {
		case <-ctx.Done():
			t.err = fmt.Errorf("a step of the tour did not hold: saw %q: %w", seen, ctx.Err())
		case <-time.After(2 * time.Millisecond):
		}
	}
}

func components() []string {
	return []string{"router", "poolmgr", "newdeploy", "container", "environments", "packages"}
}

func (t *tour) active(tenant string) check { return t.running(tenant, components()...) }

// running holds when exactly the components in want are Active.
func (t *tour) running(tenant string, want ...string) check {
	return func() (string, bool) {
		status, _ := t.platform.lifecycle.Status(tenant)
		var active []string
		for _, c := range status.Subscribers {
			if c.Phase == lifecycle.Active {
				active = append(active, c.Name)
			}
		}
		names := strings.Join(active, ", ")
		seen := fmt.Sprintf("%s (%s) is %v, and runs %s", tenant, status.Version, status.Phase, names)
		return seen, slices.Equal(active, want)
	}
}

// forbidden holds when the tenant has failed for lack of a right.
func (t *tour) forbidden(tenant string) check {
	return func() (string, bool) {
		status, _ := t.platform.lifecycle.Status(tenant)
		// status.Err holds an error for each component that has failed so far, and any one will do.
		var refusal *apierrors.StatusError
		refused := errors.As(status.Err, &refusal) && apierrors.IsForbidden(refusal)
		return fmt.Sprintf("%s is %v: %v", tenant, status.Phase, refusal), status.Phase == lifecycle.Failed && refused
	}
}

// noteStop is the observer that fills t.stops.
func (t *tour) noteStop(e lifecycle.Event[string]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e.Subscriber != "" {
		t.stops[tenantComponent{tenant: e.Key, component: e.Subscriber}] = e.New.Cause
	}
}

// stoppedBy holds when the tenant is gone, and each component has stopped with the cause want.
func (t *tour) stoppedBy(tenant string, want lifecycle.Cause) check {
	return func() (string, bool) {
		if status, known := t.platform.lifecycle.Status(tenant); known {
			return fmt.Sprintf("%s is %v", tenant, status.Phase), false
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		stopped := slices.DeleteFunc(components(), func(c string) bool {
			return t.stops[tenantComponent{tenant: tenant, component: c}] != want
		})
		seen := fmt.Sprintf("%s has stopped (%v): %s", tenant, want, strings.Join(stopped, ", "))
		return seen, slices.Equal(stopped, components())
	}
}

func (t *tour) desiredAre(want ...string) check {
	return func() (string, bool) {
		desired := t.platform.lifecycle.Desired()
		slices.Sort(desired)
		return "live namespaces: " + strings.Join(desired, ", "), slices.Equal(desired, want)
	}
}

// routed holds when a request under the function's prefix reaches that function.
func (t *tour) routed(tenant, function string) check {
	return func() (string, bool) {
		seen, response := t.get(tenant, function)
		var got answer
		err := json.Unmarshal(response.Body.Bytes(), &got)
		want := answer{Namespace: tenant, Function: function, Path: "/world"}
		return seen, response.Code == http.StatusOK && err == nil && got == want
	}
}

func (t *tour) notFound(tenant, function string) check {
	return func() (string, bool) {
		seen, response := t.get(tenant, function)
		return seen, response.Code == http.StatusNotFound
	}
}

func (t *tour) get(tenant, function string) (seen string, response *httptest.ResponseRecorder) {
	path := prefixOf(tenant, function) + "/world"
	response = httptest.NewRecorder()
	t.platform.routes.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	seen = fmt.Sprintf("GET %s -> %d", path, response.Code)
	if response.Code == http.StatusOK {
		seen += " " + strings.TrimSpace(response.Body.String())
	}
	return seen, response
}

// goroutinesOf counts the tenants' goroutines, by the pprof label that a scope gives them.
func goroutinesOf(tenants ...string) (n int) {
	var profile strings.Builder
	// Writing to a strings.Builder cannot fail.
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1)
	_, stacks, _ := strings.Cut(profile.String(), "\n")
	for stack := range strings.SplitSeq(stacks, "\n\n") {
		first, _, _ := strings.Cut(stack, " ")
		// Each stack begins with its count. The blank after the last one counts as zero.
		count, _ := strconv.Atoi(first)
		for _, tenant := range tenants {
			if strings.Contains(stack, fmt.Sprintf("%q:%q", lifecycle.ProfileLabelKey, tenant)) {
				n += count
			}
		}
	}
	return n
}
