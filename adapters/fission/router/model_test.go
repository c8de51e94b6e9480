package router_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/adapters/fission/internal/fixture"
)

// A shape is a trigger's path, with an expression for the paths that it matches.
type shape struct{ spec, paths string }

func shapes() []shape {
	return []shape{
		{"prefix: /", "/.*"}, {"prefix: /a", "/a(/.*)?"}, {"prefix: /a/b/", "/a/b/.*"}, {"prefix: /c/", "/c/.*"},
		{"relativeurl: /a", "/a"}, {"relativeurl: /a/b", "/a/b"}, {"relativeurl: /a/7", "/a/7"},
		{"relativeurl: '/a/{x}'", "/a/[^/]+"}, {"relativeurl: '/a/{x:[0-9]+}'", "/a/[0-9]+"},
		{"relativeurl: '/{x}/b'", "/[^/]+/b"},
	}
}

type modelTrigger struct {
	shape
	host, method string
}

func (m modelTrigger) matches(request string) bool {
	method, target, _ := strings.Cut(request, " http://")
	host, path, _ := strings.Cut(target, "/")
	hasHost := m.host == "" || m.host == host
	return method == m.method && hasHost && regexp.MustCompile("^"+m.paths+"$").MatchString("/"+path)
}

func (m modelTrigger) isCatchAll() bool { return m.host == "" && m.spec == "prefix: /" }

// A model keeps, for each request, the triggers that match it in the order in which they began to.
type model struct {
	triggers map[string]modelTrigger // It is by "namespace/name".
	lines    map[string][]string
}

func newModel() *model {
	m := &model{triggers: map[string]modelTrigger{}, lines: map[string][]string{}}
	for _, method := range []string{"GET", "PUT"} {
		for _, host := range []string{"h.example", "other.example"} {
			for _, path := range []string{
				"/z", "/a", "/a/", "/a/b", "/a/7", "/a/8", "/a/z", "/a/b/z", "/c/b", "/c/z", "/z/b",
			} {
				m.lines[method+" http://"+host+path] = nil
			}
		}
	}
	return m
}

// set deletes the trigger if next is nil.
func (m *model) set(key string, next *modelTrigger) {
	old, existed := m.triggers[key]
	if existed && next != nil && old.isCatchAll() && !next.isCatchAll() {
		m.set(key, nil) // It has yielded, so it has no place to keep.
	}
	delete(m.triggers, key)
	for request, line := range m.lines {
		switch matches := next != nil && next.matches(request); {
		case !matches:
			m.lines[request] = slices.DeleteFunc(line, func(other string) bool { return other == key })
		case !slices.Contains(line, key):
			m.lines[request] = append(line, key)
		}
	}
	if next != nil {
		m.triggers[key] = *next
	}
}

func (m *model) ownerOf(request string) string {
	line := m.lines[request]
	if len(line) == 0 {
		return ""
	}
	first := max(0, slices.IndexFunc(line, func(key string) bool { return !m.triggers[key].isCatchAll() }))
	namespace, _, _ := strings.Cut(line[first], "/")
	return namespace
}

func (m *model) isShadowed(key string) bool {
	for request, line := range m.lines {
		if slices.Contains(line, key) && !strings.HasPrefix(key, m.ownerOf(request)+"/") {
			return true
		}
	}
	return false
}

func TestRequestsGoToTheNamespaceThatHasMatchedThemLongest(t *testing.T) {
	namespaces := []string{"a", "b", "c"}
	for seed := range uint64(30) {
		withRig(t, func(t *testing.T, r *rig) {
			random, m := rand.New(rand.NewPCG(seed, 0)), newModel() //nolint:gosec // The test must repeat.
			for _, namespace := range namespaces {
				r.Store("Function", namespace, "f", "spec: {}")
			}
			fixture.Add(t, r.router, namespaces...)
			var steps []string
			for range 30 {
				time.Sleep(time.Second)
				namespace, name := namespaces[random.IntN(3)], fmt.Sprint("t", random.IntN(2))
				next := &modelTrigger{
					shape:  shapes()[random.IntN(len(shapes()))],
					host:   []string{"", "", "h.example"}[random.IntN(3)],
					method: []string{"GET", "GET", "PUT"}[random.IntN(3)],
				}
				if _, exists := m.triggers[namespace+"/"+name]; exists && random.IntN(3) == 0 {
					next = nil
					r.Delete("HTTPTrigger", namespace, name)
				} else {
					r.Apply("HTTPTrigger", namespace, name,
						fmt.Sprintf("spec: {functionref: {type: name, name: f}, method: %s, host: %q, %s}", next.method,
							next.host, next.spec))
				}
				m.set(namespace+"/"+name, next)
				steps = append(steps, fmt.Sprint(namespace, "/", name, " ", next))
				if err := r.compareWith(m); err != nil {
					t.Fatalf("seed %d: %v, after\n%s", seed, err, strings.Join(steps, "\n"))
				}
			}
		})
	}
}

func (r *rig) compareWith(m *model) error {
	for _, request := range slices.Sorted(maps.Keys(m.lines)) {
		got, _, isServed := strings.Cut(ask(r.router, request), "/")
		if !isServed {
			got = ""
		}
		if want := m.ownerOf(request); got != want {
			return fmt.Errorf("%s went to %q, and not to %q", request, got, want)
		}
	}
	for key, trigger := range m.triggers {
		namespace, name, _ := strings.Cut(key, "/")
		status, _ := r.router.Status(namespace)
		says := regexp.MustCompile(name + ": .* is shadowed").MatchString(fmt.Sprint(status.Err))
		if !trigger.isCatchAll() && says != m.isShadowed(key) {
			return fmt.Errorf("the status of %s is %q", key, fmt.Sprint(status.Err))
		}
	}
	return nil
}
