package e2e

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
)

// An offboardProgram offboards its tenants, and notes each step. A tenant's label has the value
// "free" or "paid", which is its plan.
type offboardProgram struct {
	*testing.T
	cluster *testcluster.Cluster // of the tenants; the records are in the shared one
	state   string               // the namespace of the records
	label   string
	grace   time.Duration
	refuses atomic.Bool // Departed fails

	lc   *lifecycle.Lifecycle[string]
	stop func()

	mu    sync.Mutex
	steps []string
}

func newOffboardProgram(t *testing.T, tenants int) (s *offboardProgram, names []string) {
	s = &offboardProgram{
		T:       t,
		cluster: shared,
		state:   newNamespace(t),
		label:   "example.com/" + shared.Name("plan"),
		grace:   time.Second,
	}
	for range tenants {
		names = append(names, shared.Name("tenant"))
		s.create(names[len(names)-1])
	}
	return s, names
}

func (s *offboardProgram) create(name string) {
	_, err := s.cluster.CreateNamespace(s.Context(), name, map[string]string{s.label: "free"})
	must(s.T, err)
}

func (s *offboardProgram) note(words ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.steps = append(s.steps, strings.TrimSpace(fmt.Sprintln(words...)))
}

// took returns an error unless these are all the steps so far: each drain, each call of Departed, and each
// "drop", which is a cleanup for a tenant that is gone.
func (s *offboardProgram) took(want ...string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return differ("steps", want, slices.Clone(s.steps))
}

// start runs a new process with one source for each plan, and waits until that has settled.
func (s *offboardProgram) start(plans ...string) {
	var sources []lifecycle.Source[string]
	for _, plan := range plans {
		sources = append(sources, resolver.Namespaces(s.cluster.Client.CoreV1().Namespaces(), s.label+"="+plan))
	}
	source, err := offboard.New(resolver.New(sources...), offboard.Options[string]{
		Records: shared.Client.CoreV1().ConfigMaps(s.state), Name: "app", GracePeriod: s.grace,
		Drain: func(_ context.Context, key string) error {
			s.note("drain", key)
			return nil
		},
		Departed: func(_ context.Context, d offboard.Departure[string]) error {
			if s.refuses.Load() {
				return errors.New("refused")
			}
			s.note(d.Reason, d.Key)
			return nil
		},
	})
	lc := lifecycle.New[string](lifecycle.Options{})
	remove := func(ctx context.Context, key string) error {
		if lifecycle.Gone(ctx) {
			s.note("drop", key)
		}
		return nil
	}
	must(s.T, errors.Join(err, lc.Register("app", lifecycle.Funcs[string]{Remove: remove})))
	s.lc = lc
	stop := runLifecycle(s.T, lc, source)
	s.stop = func() { must(s.T, stop()) }
	must(s.T, lc.WaitSettled(s.Context()))
}

func (s *offboardProgram) records() []corev1.ConfigMap {
	list, err := shared.Client.CoreV1().ConfigMaps(s.state).List(s.Context(), metav1.ListOptions{})
	must(s.T, err)
	return list.Items
}

// serves waits until exactly these tenants run, and have a current record.
func (s *offboardProgram) serves(names ...string) {
	s.Helper()
	eventually(s.T, func() error {
		var want, running, recorded []string
		for _, name := range names {
			ns, err := s.cluster.Client.CoreV1().Namespaces().Get(s.Context(), name, metav1.GetOptions{})
			must(s.T, err)
			want = append(want, fmt.Sprintf("%q %s true", name, ns.UID))
		}
		for status := range s.lc.All() {
			running = append(running, fmt.Sprintf("%q %s %t", status.Key, status.Version, status.Phase == lifecycle.Active))
		}
		for _, r := range s.records() {
			recorded = append(recorded, fmt.Sprintf("%s %s %t", r.Data["key"], r.Data["version"],
				r.Data["uid"] == string(r.UID)))
		}
		for _, list := range [][]string{want, running, recorded} {
			slices.Sort(list)
		}
		return errors.Join(differ("running", want, running), differ("records", want, recorded), s.lc.Health().SourceErr)
	})
	must(s.T, s.lc.WaitSettled(s.Context()))
}

func TestARestoreIsNoDepartureButADeletionAfterItIs(t *testing.T) {
	t.Parallel()
	s, tenants := newOffboardProgram(t, 6)
	s.start("free")
	s.serves(tenants...)
	s.stop()
	configMaps := shared.Client.CoreV1().ConfigMaps(s.state)
	for _, record := range s.records() {
		must(t, configMaps.Delete(t.Context(), record.Name, metav1.DeleteOptions{}))
		record.ResourceVersion = ""
		record.UID = ""
		_, err := configMaps.Create(t.Context(), &record, metav1.CreateOptions{})
		must(t, err)
	}
	for _, name := range tenants {
		must(t, shared.DeleteNamespace(t.Context(), name))
	}
	for _, name := range tenants[:3] {
		s.create(name)
	}
	s.start("free")
	must(t, differ("held departures", 3, s.lc.Health().Held))
	for _, name := range tenants[3:] {
		s.create(name)
	}
	s.serves(tenants...)
	must(t, s.took())

	s.stop()
	must(t, shared.DeleteNamespace(t.Context(), tenants[0]))
	s.create(tenants[0])
	s.start("free")
	s.serves(tenants...)
	must(t, s.took("replaced "+tenants[0]))
}

func TestAMoveBetweenSelectorsIsNoDeparture(t *testing.T) {
	t.Parallel()
	s, tenants := newOffboardProgram(t, 40)
	s.grace = 0
	s.start("free", "paid")
	for _, plan := range []string{"paid", "free"} {
		for _, name := range tenants {
			must(t, shared.Label(t.Context(), name, s.label, plan))
		}
		s.serves(tenants...)
	}
	must(t, s.took())
}

func TestAMistakeInTheSelectorIsHeldUntilItIsConfirmed(t *testing.T) {
	t.Parallel()
	s, tenants := newOffboardProgram(t, 5)
	s.start("free")
	s.stop()
	s.start("fere")
	must(t, errors.Join(s.took(), differ("held departures", 5, s.lc.Health().Held)))

	status, _ := s.lc.Status(tenants[0])
	command := regexp.MustCompile(`kubectl annotate configmaps -n (\S+) (\S+) (\S+)=(\S+)`).
		FindStringSubmatch(fmt.Sprint(status.Err))
	must(t, differ("parts of the command in "+fmt.Sprint(status.Err), 5, len(command)))
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, command[3], command[4])
	_, err := shared.Client.CoreV1().ConfigMaps(command[1]).
		Patch(t.Context(), command[2], types.MergePatchType, patch, metav1.PatchOptions{})
	must(t, err)
	eventually(t, func() error { return s.took("drain "+tenants[0], "deselected "+tenants[0]) })

	for _, name := range tenants[1:] {
		must(t, shared.Label(t.Context(), name, s.label, "fere"))
	}
	s.serves(tenants[1:]...)
}

func TestANamespaceThatReturnsDuringItsDepartureIsReplaced(t *testing.T) {
	t.Parallel()
	s, tenants := newOffboardProgram(t, 1)
	name := tenants[0]
	s.start("free")
	s.refuses.Store(true)
	must(t, shared.DeleteNamespace(t.Context(), name))
	hasFailed := func(desired bool) func() error {
		return func() error {
			status, _ := s.lc.Status(name)
			return differ("desired, and has an error", []bool{desired, true}, []bool{status.Desired, status.Err != nil})
		}
	}
	eventually(t, hasFailed(false))
	s.create(name)
	eventually(t, hasFailed(true))
	s.refuses.Store(false)
	s.serves(name)
	must(t, s.took("drop "+name, "replaced "+name))
}

func TestATerminatingNamespaceThatLosesItsLabelIsServedUntilItIsGone(t *testing.T) {
	t.Parallel()
	s, tenants := newOffboardProgram(t, 2)
	name, witness := tenants[0], tenants[1]
	s.start("free")
	must(t, errors.Join(
		shared.Client.CoreV1().Namespaces().Delete(t.Context(), name, metav1.DeleteOptions{}),
		shared.Unlabel(t.Context(), name, s.label),
		// The witness's departure shows that the grace period is over.
		shared.Unlabel(t.Context(), witness, s.label),
	))
	s.serves(name)
	must(t, shared.DeleteNamespace(t.Context(), name))
	s.serves()
	must(t, s.took("drain "+witness, "deselected "+witness, "drop "+name, "deleted "+name))
}
