package router

import (
	"fmt"
	"iter"
	"net/http"
	"strings"

	"github.com/tenure/tenure/adapters/fission"
)

// A method is an index into standardMethods, or otherMethod.
type method uint8

// A methodSet has a bit for each method.
type methodSet uint16

// otherMethod stands for any method that is not standard. It is also the number of those that are.
const otherMethod method = 9

func standardMethods() [otherMethod]string {
	return [...]string{
		http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch,
		http.MethodDelete, http.MethodConnect, http.MethodOptions, http.MethodTrace,
	}
}

func methodOf(name string) method {
	for m := range otherMethod {
		if m.String() == name {
			return m
		}
	}
	return otherMethod
}

func (m method) String() string { return standardMethods()[m] }

func (s methodSet) has(m method) bool { return s&(1<<m) != 0 }

func (s methodSet) all() iter.Seq[method] {
	return func(yield func(method) bool) {
		for m := range otherMethod {
			if s.has(m) && !yield(m) {
				return
			}
		}
	}
}

func parseMethods(spec fission.HTTPTriggerSpec) (methods methodSet, err error) {
	for _, name := range append([]string{spec.Method}, spec.Methods...) {
		if name == "" {
			continue
		}
		m := methodOf(strings.ToUpper(name))
		if m == otherMethod {
			return 0, fmt.Errorf("unknown method %q", name)
		}
		methods |= 1 << m
	}
	if spec.CORS != nil {
		methods |= 1 << methodOf(http.MethodOptions)
	}
	return methods, nil
}
