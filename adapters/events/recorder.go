package events

import (
	"fmt"
	"hash/crc32"

	"k8s.io/apimachinery/pkg/runtime"
)

// A Recorder is the part of client-go's record.EventRecorder that Record needs. [V1] adapts a
// recorder of the API events.k8s.io/v1.
type Recorder interface {
	Event(object runtime.Object, eventType, reason, message string)
}

// A V1Recorder writes Events of the API events.k8s.io/v1. It is client-go's events.EventRecorder,
// and what a controller-runtime manager's GetEventRecorder returns.
type V1Recorder interface {
	Eventf(regarding, related runtime.Object, eventType, reason, action, note string, args ...any)
}

// V1 returns a Recorder that writes to r.
func V1(r V1Recorder) Recorder { return v1{r} }

type v1 struct{ V1Recorder }

func (r v1) Event(object runtime.Object, eventType, reason, message string) {
	// The recorder merges Events that differ only in their notes, and keeps the oldest note. A checksum
	// in the action keeps different messages apart.
	action := fmt.Sprintf("Serve-%08x", crc32.ChecksumIEEE([]byte(message)))
	r.Eventf(object, nil, eventType, reason, action, "%s", message)
}
