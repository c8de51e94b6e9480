package shard

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/internal/memserver"
)

// disturb makes one random change or fault happen.
func (m *model) disturb() {
	r := m.random
	key := m.keys[r.IntN(len(m.keys))]
	event := r.IntN(100)
	mayAddReplica := m.shards > 0 || m.elects
	switch {
	case len(m.restoring) > 0 && event < 40:
		m.restoreNextPart()
	case len(m.programs) == 0 && event < 70, mayAddReplica && len(m.programs) < 3 && event < 8:
		m.say("start a replica")
		m.startProgram()
	case event < 25:
		m.put(key, m.randomLabels())
	case event < 30:
		m.terminate(key)
	case event < 40:
		m.delete(key)
	case event < 50:
		m.delete(key)
		m.put(key, m.randomLabels())
	case event < 54 && m.nested:
		selected := map[string]string{"x": "true"}
		m.put(clusterOf(key), oneOf(r, nil, selected, selected))
	case event < 78:
		m.disturbConnection()
	case event < 83:
		m.say("compact")
		m.serverOf(key).Compact()
	case event < 87:
		failing := oneOf(r, "", "", "start", "drain", "depart")
		m.say("failing: %s", failing)
		m.locked(func() { m.failing = failing })
	case event < 97:
		m.stopProgram(r.IntN(2) == 0)
	default:
		m.beginRestore(key)
	}
}

func (m *model) randomLabels() map[string]string {
	labels := map[string]string{}
	for i, label := range []string{"x", "y", "z"} {
		if m.random.IntN(100) < []int{70, 40, 15}[i] {
			labels[label] = "true"
		}
	}
	return labels
}

func (m *model) disturbConnection() {
	if len(m.programs) == 0 {
		return
	}
	p := oneOf(m.random, m.programs...)
	choice := m.random.Int()
	fault := oneOf(m.random, "lagging", "lagging", "down", "slow", "healed", "healed")
	m.locked(func() {
		if len(p.conns) == 0 {
			return
		}
		i := choice % len(p.conns)
		m.note("%s: connection %d is %s", p.name, i, fault)
		p.disturbed = true
		switch fault {
		case "lagging":
			p.conns[i].Lag(true)
		case "down":
			p.conns[i].Fail(errScripted)
		case "slow":
			p.conns[i].Delay(700 * time.Millisecond)
		default:
			healAll(p.conns)
		}
	})
}

func healAll(conns []*memserver.Conn) {
	for _, conn := range conns {
		conn.Lag(false)
		conn.Fail(nil)
		conn.Delay(0)
	}
}

// elect lets the oldest replica lead. The last leader has been killed, or has shut down.
func (m *model) elect() {
	if m.elects && len(m.programs) > 0 {
		m.programs[0].win()
	}
}

func (m *model) stopProgram(kill bool) {
	if len(m.programs) == 0 {
		return
	}
	i := m.random.IntN(len(m.programs))
	p := m.programs[i]
	m.programs = slices.Delete(m.programs, i, i+1)
	m.say("stop %s, by a kill: %t", p.name, kill)
	if kill {
		p.kill()
		return
	}
	p.cancel()
	if m.shards == 0 { // nothing else would keep its successor from overlapping with it
		<-p.done
	}
}

// beginRestore loses key's cluster or the hub, and brings its objects back in parts. Within
// a cluster that lives on, a watch would see real deletions, so that needs all replicas down.
func (m *model) beginRestore(key string) {
	if len(m.restoring) > 0 {
		return
	}
	server := m.serverOf(key)
	inPlace := !m.nested && m.random.IntN(2) == 0
	if m.random.IntN(2) == 0 {
		server = m.hub
	}
	if inPlace {
		for _, p := range m.everStarted {
			p.kill()
		}
		m.programs = nil
	}
	m.say("lose a cluster: the hub %t, in place %t", server == m.hub, inPlace)
	records := memserver.All[*corev1.ConfigMap](server)
	m.restoring = []func(){func() {
		m.say("restore %d records", len(records))
		memserver.Restore(server, records)
	}}
	lost := slices.Concat(m.keys, []string{"east", "west"})
	for _, key := range slices.DeleteFunc(lost, func(key string) bool { return m.serverOf(key) != server }) {
		m.change(key, func(ns *corev1.Namespace) {
			if ns == nil {
				return
			}
			if inPlace {
				server.Remove(ns)
			}
			delete(m.truth, key)
			m.restoring = append(m.restoring, func() { m.put(key, ns.Labels) })
		})
	}
	m.locked(func() {
		m.hasLostRecords = m.hasLostRecords || server == m.hub
		for _, h := range m.holders { // the proofs go with the records or the anchor
			h.mustDepart, h.mustDepartAsGone, h.steady = false, false, false
		}
	})
	for _, record := range records {
		server.Remove(record)
	}
	if inPlace {
		server.Compact()
	} else {
		server.Rebuild()
	}
}

func (m *model) restoreNextPart() {
	i := m.random.IntN(len(m.restoring))
	m.restoring[i]()
	m.restoring = slices.Delete(m.restoring, i, i+1)
}
