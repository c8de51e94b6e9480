package listwatch

import (
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/assert"
)

// ignoringSelector returns a script whose list has a pod without labels. Its watch then gives that
// pod a label, and takes the label off again.
func ignoringSelector() *script {
	return &script{watch: func(streaming bool) (watch.Interface, error) {
		labelled := pod()
		labelled.Labels = map[string]string{"app": "web"}
		gains := watch.Event{Type: watch.Modified, Object: labelled}
		loses := watch.Event{Type: watch.Modified, Object: pod()}
		return working(streaming, gains, loses), nil
	}}
}

// sinkCalls returns the calls that the Sink has received.
func (s *script) sinkCalls() []string {
	return slices.DeleteFunc(s.calls, func(call string) bool { return call == "list" || call == "watch" })
}

func TestAnObjectThatDoesNotMatchTheSelectorIsAbsentOrDeleted(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts Options) {
		opts.LabelSelector = "app=web"
		s := ignoringSelector()
		s.runFor(time.Minute, opts)
		assert.Equal(t, []string{"Replace 0", "Watching", "Put", "Delete"}, s.sinkCalls())
	})
}
