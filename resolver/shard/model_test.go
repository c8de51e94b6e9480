package shard

import (
	"encoding/json"
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

var (
	sequences = flag.Uint64("model.sequences", 200, "how many sequences the model of sources plays")
	firstSeed = flag.Uint64("model.seed", 0, "the seed of the first one")
)

// The model plays random changes and faults against random trees of sources, with and
// without Nest, offboard, shards and an election. It is in this package because it must give the
// replicas Leases in memory. A seed fixes the tree and the events, but neither jitter nor
// the order of goroutines, so a failure prints its whole trace.
func TestRandomTreesOfSourcesKeepTheGuarantees(t *testing.T) {
	for i := range *sequences {
		if t.Failed() {
			return
		}
		synctest.Test(t, func(t *testing.T) {
			m := newModel(t, *firstSeed+i)
			m.play()
			if m.broken {
				t.Errorf("seed %d: %v, %+v\n%s", m.seed, m.tree, m.features, strings.Join(m.trace, "\n"))
			}
		})
	}
}

// features are what the replicas of one sequence use, beside their tree of sources.
type features struct {
	nested, offboards, keepsRecords bool
	shards                          int
	elects                          bool // every replica runs every key, and one leads
}

// A model is one sequence: the clusters, the replicas that run on them, and what is really true.
type model struct {
	t      *testing.T
	seed   uint64
	random *rand.Rand
	features
	tree *tree
	keys []string

	// The Leases have a server of their own, because no Lease survives a restore safely.
	hub, leases *memserver.Server
	members     map[string]*memserver.Server

	programs, everStarted []*program
	restoring             []func() // the parts of a restore that are still to come

	checker
	failing   string // the step that fails on every replica
	clock     int
	truth     map[string]*corev1.Namespace // by key, or by the name of a cluster
	changedAt map[string]int
}

func newModel(t *testing.T, seed uint64) *model {
	r := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // must repeat
	m := &model{
		t:       t,
		seed:    seed,
		random:  r,
		hub:     memserver.New("hub"),
		leases:  memserver.New("lease"),
		members: map[string]*memserver.Server{},
		checker: checker{
			began:   time.Now(),
			holders: map[string]*holder{},
			work:    map[job]*program{},
			open:    map[job]*program{},
		},
		truth:     map[string]*corev1.Namespace{},
		changedAt: map[string]int{},
	}
	m.nested = r.IntN(3) == 0
	m.offboards = r.IntN(8) > 0
	m.shards = r.IntN(4)
	m.keepsRecords = m.offboards && r.IntN(8) > 0
	m.elects = m.offboards && m.shards == 0 && r.IntN(2) == 0
	names := []string{"a", "b", "c", "d", "e", "f"}[:oneOf(r, 1, 2, 3, 6)]
	m.tree = randomTree(r, names, 2)
	m.keys = names
	if m.nested {
		m.keys = nil
		for _, cluster := range []string{"east", "west"} {
			m.members[cluster] = memserver.New(cluster)
			m.put(cluster, map[string]string{"x": "true"})
			for _, name := range names {
				m.keys = append(m.keys, cluster+"/"+name)
			}
		}
	}
	for _, key := range m.keys {
		m.put(key, m.randomLabels())
	}
	return m
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func (m *model) play() {
	m.startProgram()
	for range 30 {
		m.wait(oneOf(m.random, 0, 0, time.Second, 4*time.Second, 12*time.Second, 70*time.Second))
		m.disturb()
		m.elect()
	}
	m.heal()
	m.checkSettled()
	for _, p := range m.everStarted {
		p.cancel()
		<-p.done
	}
}

// wait lets d pass. It then checks that no replica takes a key for undesired that it must know to
// be desired.
func (m *model) wait(d time.Duration) {
	time.Sleep(d)
	if d == 0 && m.random.IntN(2) == 0 {
		return // so that changes also meet work that is under way
	}
	synctest.Wait()
	for _, p := range m.programs {
		for _, key := range m.keys {
			desire := p.desire(key)
			m.locked(func() {
				if desire == lifecycle.Undesired && p.mustKnowAsDesired(key) {
					m.fail("%s takes %s for undesired", p.name, key)
				}
			})
		}
	}
}

// say adds a line to the trace. Unlike note, it takes the lock.
func (m *model) say(format string, args ...any) { m.locked(func() { m.note(format, args...) }) }

func (m *model) serverOf(key string) *memserver.Server {
	if cluster := clusterOf(key); cluster != "" {
		return m.members[cluster]
	}
	return m.hub
}

// change makes edit and its record in the truth one step, as the replicas see it.
func (m *model) change(key string, edit func(old *corev1.Namespace)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.clock++
	m.changedAt[key] = m.clock
	for _, h := range m.holders {
		// A holder whose cluster comes and goes can depart for that alone.
		if clusterOf(h.key) == key {
			h.steady, h.mustDepartAsGone = false, false
		}
	}
	edit(m.truth[key])
}

func (m *model) put(key string, labels map[string]string) {
	m.change(key, func(old *corev1.Namespace) {
		ns := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: nameOf(key), Labels: labels}}
		if old != nil {
			ns.DeletionTimestamp = old.DeletionTimestamp
		}
		ns.UID = m.serverOf(key).Put(ns)
		m.truth[key] = ns
		m.note("put %s %s %v", key, ns.UID, labels)
		if h := m.holders[string(ns.UID)]; h != nil {
			h.steady = false
			return
		}
		desired, named := m.desires(key)
		m.holders[string(ns.UID)] = &holder{key: key, steady: desired && named && m.isUndisturbed(key)}
	})
}

// isUndisturbed reports whether no replica can have an old view of key's cluster.
func (m *model) isUndisturbed(key string) bool {
	return !m.nested || m.changedAt[clusterOf(key)] <= len(m.members)
}

func (m *model) terminate(key string) {
	m.change(key, func(ns *corev1.Namespace) {
		if ns != nil {
			m.note("terminate %s %s", key, ns.UID)
			m.holders[string(ns.UID)].deleted = true
			ns.DeletionTimestamp = &metav1.Time{Time: time.Now()}
			m.serverOf(key).Put(ns)
		}
	})
}

func (m *model) delete(key string) {
	m.change(key, func(ns *corev1.Namespace) {
		if ns == nil {
			return
		}
		h := m.holders[string(ns.UID)]
		record := m.records()[key]
		h.deleted = true
		isIntact := record != nil && record.Data["uid"] == string(record.UID) && record.Data["issuer"] != ""
		h.mustDepart = isIntact && record.Data["version"] == string(ns.UID) && record.Data["state"] != "departed"
		h.mustDepartAsGone = h.mustDepart && h.steady
		m.note("delete %s %s: %+v", key, ns.UID, *h)
		m.serverOf(key).Remove(ns)
		delete(m.truth, key)
	})
}

func (m *model) records() map[string]*corev1.ConfigMap {
	byKey := map[string]*corev1.ConfigMap{}
	for _, record := range memserver.All[*corev1.ConfigMap](m.hub) {
		var nested resolver.Nested[string, string]
		key := strings.Trim(record.Data["key"], `"`)
		if json.Unmarshal([]byte(record.Data["key"]), &nested) == nil {
			key = nested.String()
		}
		byKey[key] = record
	}
	return byKey
}

// desires reports whether key should be desired, and whether a source that desires it knows its
// UID. The lock is held, as it is for uidOf and mustKnowAsDesired.
func (m *model) desires(key string) (desired, named bool) {
	cluster := m.truth[clusterOf(key)]
	isClusterSelected := cluster != nil && cluster.Labels["x"] != ""
	if m.nested && !isClusterSelected {
		return false, false
	}
	return m.tree.desires(nameOf(key), m.truth[key])
}

func (m *model) uidOf(key string) string {
	if ns := m.truth[key]; ns != nil {
		return string(ns.UID)
	}
	return ""
}

// mustKnowAsDesired is true of a desired key that has not changed in the replica's life.
func (p *program) mustKnowAsDesired(key string) bool {
	desired, _ := p.desires(key)
	return desired && p.changedAt[key] <= p.startedAt && p.changedAt[clusterOf(key)] <= p.startedAt
}

// desiredVersion returns the version at which key should run, or "" if any will do.
func (m *model) desiredVersion(key string) (uid string) {
	m.locked(func() {
		if _, named := m.desires(key); named {
			uid = m.uidOf(key)
		}
	})
	return uid
}

// heal ends every fault, and confirms whatever is then held.
func (m *model) heal() {
	m.say("heal")
	for len(m.restoring) > 0 {
		m.restoreNextPart()
	}
	for _, key := range m.keys {
		if ns := m.truth[key]; ns != nil && ns.DeletionTimestamp != nil {
			m.delete(key)
		}
	}
	m.locked(func() {
		m.failing = ""
		for _, p := range m.programs {
			healAll(p.conns)
		}
	})
	if len(m.programs) == 0 {
		m.startProgram()
	}
	m.elect()
	m.wait(2 * time.Minute)
	m.say("confirm")
	client := m.hub.Connect().ConfigMaps("system")
	for _, record := range m.records() {
		metav1.SetMetaDataAnnotation(&record.ObjectMeta, "tenure.github.io/tenure-confirmed", "true")
		if _, err := client.Update(m.t.Context(), record, metav1.UpdateOptions{}); err != nil {
			m.say("it has changed meanwhile, and so is not held: %v", err)
		}
	}
	m.wait(3 * time.Minute)
}

func (m *model) checkSettled() {
	for _, p := range m.programs {
		if err := p.unsettled(); err != nil {
			m.locked(func() { m.fail("%s has not settled: %v", p.name, err) })
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	var desired, recorded []string
	records := m.records()
	for _, key := range m.keys {
		isDesired, named := m.desires(key)
		if isDesired {
			desired = append(desired, key)
		}
		record := records[key]
		if record == nil {
			continue
		}
		recorded = append(recorded, key)
		hasWrongVersion := named && record.Data["version"] != m.uidOf(key)
		if record.Data["state"] != "serving" || hasWrongVersion || len(record.Annotations) > 0 {
			m.fail("the record of %s is %v %v", key, record.Data, record.Annotations)
		}
	}
	running := m.running()
	hasWrongRecords := m.keepsRecords && !slices.Equal(desired, recorded)
	if !slices.Equal(desired, running) || hasWrongRecords {
		m.fail("%v are desired, %v run and %v are recorded", desired, running, recorded)
	}
	for uid, h := range m.holders {
		if h.mustDepart || h.mustDepartAsGone {
			m.fail("the deletion of %s was not reported: %+v", uid, *h)
		}
	}
}
