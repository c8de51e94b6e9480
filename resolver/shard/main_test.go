package shard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestMain(m *testing.M) {
	// In Go 1.26 a synctest bubble's timers share one context of the race detector, which
	// crashes if two processors fire them at once. Every shard's timers are due together.
	runtime.GOMAXPROCS(1)
	goleak.VerifyTestMain(m)
}

const keyCount = 40

// unusedConfig returns a Config for New. No request uses it, since the tests replace the client.
func unusedConfig() *rest.Config { return &rest.Config{Host: "api.invalid"} }

// A group is some replicas and their Leases. It fails the test if a key runs on two replicas at
// once.
type group struct {
	*testing.T
	keys              []string
	shardsUnreachable atomic.Bool
	leader            Leader

	// These configure the next member.
	identity string // in place of a random one
	unsynced bool   // its inner source leaves Synced to the test
	// wrap goes around its inner source, or around its Source if wrapsOutside is set.
	wrap         func(lifecycle.Source[string]) lifecycle.Source[string]
	wrapsOutside bool

	server *memserver.Server

	mu      sync.Mutex
	running map[string]*member
	starts  int
	causes  map[lifecycle.Cause]int
}

func inGroup(t *testing.T, test func(*group)) {
	synctest.Test(t, func(t *testing.T) {
		g := &group{T: t, server: memserver.New("uid"), running: map[string]*member{}, causes: map[lifecycle.Cause]int{}}
		for i := range keyCount {
			g.keys = append(g.keys, fmt.Sprint("tenant-", i))
		}
		test(g)
	})
}

// A member is one replica, with faults that a test can switch. It is its own inner source and
// subscriber.
type member struct {
	*group
	conn                   *memserver.Conn
	source                 *Source[string]
	lc                     *lifecycle.Lifecycle[string]
	live                   *resolver.Resolver[string]
	inner                  lifecycle.Sink[string]
	stop                   func() error
	exited                 chan struct{}
	cutOff                 atomic.Bool
	lag                    atomic.Int64 // how long the answer to a shard's renewal takes
	cannotList             atomic.Bool
	memberLeaseUnreachable atomic.Bool // only its member Lease is out of reach
	fail                   chan error  // ends the inner source
	stopTime               atomic.Int64
	slow                   sync.Map // from key to how much longer its cleanup takes
	hung                   sync.Map // from key to a channel that its cleanup waits for
}

func (g *group) join(shards int) *member { return g.joinWith(shards, lifecycle.Options{}) }

func (g *group) joinWith(shards int, opts lifecycle.Options) *member {
	m := &member{group: g, lc: lifecycle.New[string](opts), exited: make(chan struct{}), fail: make(chan error)}
	var err error
	var source lifecycle.Source[string] = m
	if g.wrap != nil && !g.wrapsOutside {
		source = g.wrap(m)
	}
	m.source, err = New(unusedConfig(), source, Options{Namespace: "system", Name: "app", Shards: shards})
	assert.NoError(g, err)
	assert.NoError(g, m.lc.Register("app", m))
	m.source.opts.Replica = cmp.Or(g.identity, m.source.opts.Replica)
	g.identity = ""
	m.source.leases = m.connect()
	m.live = resolver.New[string](m.source)
	source = m.live
	if g.wrapsOutside {
		source = g.wrap(m.live)
	}
	ctx, cancel := context.WithCancel(g.Context())
	go func() {
		defer close(m.exited)
		err = m.lc.Run(WithLeader(ctx, g.leader), source)
	}()
	m.stop = func() error {
		cancel()
		<-m.exited
		return err
	}
	g.Cleanup(func() { _ = m.stop() })
	synctest.Wait()
	return m
}

func (m *member) Run(ctx context.Context, sink lifecycle.Sink[string]) error {
	m.inner = sink
	for _, key := range m.keys {
		sink.Add(key, "v1")
	}
	if !m.unsynced {
		sink.Synced()
	}
	select {
	case err := <-m.fail:
		return err
	case <-ctx.Done():
		return nil
	}
}

func (m *member) Start(_ context.Context, s *lifecycle.Scope[string]) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.running[s.Key()] != nil {
		m.Errorf("%s runs twice at once", s.Key())
	}
	m.running[s.Key()] = m
	m.starts++
	s.Defer(func(ctx context.Context) error {
		time.Sleep(time.Duration(m.stopTime.Load()))
		if longer, ok := m.slow.Load(s.Key()); ok {
			time.Sleep(longer.(time.Duration))
		}
		if release, ok := m.hung.Load(s.Key()); ok {
			<-release.(chan struct{})
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.running, s.Key())
		m.causes[lifecycle.CauseOf(ctx)]++
		return nil
	})
	return nil
}

func (m *member) runningKeys() (keys []string) {
	synctest.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, owner := range m.running {
		if owner == m {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// awaitShares lets time pass until the members, and only they, run all keys and hold
// so many shards each, in any order.
func (g *group) awaitShares(limit time.Duration, shares []int, members ...*member) {
	g.Helper()
	began := time.Now()
	for {
		var held []int
		running := 0
		for _, m := range members {
			running += len(m.runningKeys())
			held = append(held, len(m.source.Held()))
		}
		slices.Sort(held)
		if running == keyCount && slices.Equal(held, shares) {
			return
		}
		if time.Since(began) >= limit {
			g.Fatalf("after %v, %d keys run and the shares are %v; want %d and %v", limit, running, held, keyCount, shares)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// counts returns how many keys have started in all, and how many have stopped for each cause.
func (g *group) counts() (starts int, causes map[lifecycle.Cause]int) {
	synctest.Wait()
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.starts, maps.Clone(g.causes)
}

// stored returns the Leases by name.
func (g *group) stored() map[string]*coordinationv1.Lease {
	synctest.Wait()
	byName := map[string]*coordinationv1.Lease{}
	for _, lease := range memserver.All[*coordinationv1.Lease](g.server) {
		byName[lease.Name] = lease
	}
	return byName
}

// store writes a Lease, as another client would.
func (g *group) store(lease *coordinationv1.Lease) {
	lease.Namespace = "system"
	g.server.Put(lease)
}

func (g *group) rewrite(name string, change func(*coordinationv1.Lease)) {
	lease := g.stored()[name]
	change(lease)
	g.store(lease)
}

// connect returns a client that has the member's faults.
func (m *member) connect() leaseClient {
	m.conn = m.server.Connect()
	m.conn.Intercept(func(ctx context.Context, r memserver.Request) error {
		switch {
		case r.Verb == "list" && m.cannotList.Load():
			return errors.New("forbidden")
		case m.cutOff.Load(),
			m.shardsUnreachable.Load() && strings.Contains(r.Name, "-shard-"),
			m.memberLeaseUnreachable.Load() && strings.Contains(r.Name, "-member-"):
			<-ctx.Done()
		}
		return ctx.Err()
	})
	return lateAnswers{m.conn.Leases("system"), m}
}

// lateAnswers cuts a member off once a shard's renewal has landed, and delays its answer.
type lateAnswers struct {
	leaseClient
	member *member
}

func (l lateAnswers) Update(
	ctx context.Context, lease *coordinationv1.Lease, opts metav1.UpdateOptions,
) (*coordinationv1.Lease, error) {
	updated, err := l.leaseClient.Update(ctx, lease, opts)
	if lag := l.member.lag.Load(); err == nil && lag > 0 && lease.Labels[labelRole] == roleShard {
		l.member.cutOff.Store(true)
		time.Sleep(time.Duration(lag))
	}
	return updated, err
}

// hang keeps the first key of each shard from stopping until release is called.
func (m *member) hang() (release func()) {
	released := make(chan struct{})
	done := map[int]bool{}
	for _, key := range m.keys {
		if shard := m.source.Of(key); !done[shard] {
			done[shard] = true
			m.hung.Store(key, released)
		}
	}
	return func() { close(released) }
}
