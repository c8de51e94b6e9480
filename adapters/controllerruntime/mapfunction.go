package controllerruntime

import (
	"runtime"
	"strings"
)

// isInMapFunction reports whether the caller is within one of controller-runtime's event handlers
// or predicates. They cannot return an error, so a failed List there would lose the event. Many
// do not use the context that they are given, so only the stack can tell.
func isInMapFunction() bool {
	callers := make([]uintptr, 256)
	depth := runtime.Callers(0, callers)
	frames := runtime.CallersFrames(callers[:depth])
	for {
		frame, hasMore := frames.Next()
		if isInHandlerPackage(frame.Function) {
			return true
		}
		if !hasMore {
			return false
		}
	}
}

// isInHandlerPackage reports whether function, a full name, is in one of the packages of
// controller-runtime that call map functions and predicates.
func isInHandlerPackage(function string) bool {
	name, ok := strings.CutPrefix(function, controllerRuntimePackages)
	if !ok {
		return false
	}
	pkg, _, _ := strings.Cut(name, ".")
	return pkg == "handler" || pkg == "source" || pkg == "internal/source"
}
