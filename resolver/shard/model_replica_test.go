package shard

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/sourcetest"
	"github.com/tenure/tenure/resolver/offboard"
)

var errScripted = errors.New("scripted")

// A program is one replica in the model. The model's lock guards conns, dead and disturbed.
type program struct {
	*model
	name      string
	startedAt int // on the model's clock
	conns     []*memserver.Conn
	dead      bool // it was killed, so nothing that it still does counts
	disturbed bool // one of its connections has had a fault

	cancel context.CancelFunc
	done   chan struct{}
	win    func() // makes it the leader, until it ends
	desire func(key string) lifecycle.Desire
	// unsettled says what keeps the replica from being at rest, if anything.
	unsettled func() error
}

func (m *model) startProgram() {
	p := &program{
		model:     m,
		name:      fmt.Sprint("replica-", len(m.everStarted)),
		startedAt: m.clock,
		done:      make(chan struct{}),
	}
	m.programs, m.everStarted = append(m.programs, p), append(m.everStarted, p)
	r := rand.New(rand.NewPCG(m.seed, 1)) //nolint:gosec // every replica must build the same tree
	if m.nested {
		runProgram(p, p.nestedSource(r), func(key string) resolver.Nested[string, string] {
			return resolver.Nested[string, string]{Outer: clusterOf(key), Inner: nameOf(key)}
		})
	} else {
		runProgram(p, p.flatSource(r), func(key string) string { return key })
	}
}

func (p *program) connect(server *memserver.Server) *memserver.Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	conn := server.Connect()
	if p.dead {
		conn.Fail(errScripted)
	}
	p.conns = append(p.conns, conn)
	return conn
}

// flatSource puts offboard around the whole tree, or around any source in it.
func (p *program) flatSource(r *rand.Rand) lifecycle.Source[string] {
	place := -1
	if p.offboards && r.IntN(3) == 0 && !p.tree.hasUserSource() {
		place = r.IntN(p.tree.size())
	}
	visited := 0
	connect := func() *memserver.Conn { return p.connect(p.hub) }
	source := p.tree.build(connect, func(source lifecycle.Source[string]) lifecycle.Source[string] {
		visited++
		if visited-1 == place {
			return offboarded(p, source)
		}
		return source
	})
	return wrapInAnyOrder(p, r, source, p.offboards && place < 0, p.shards > 0)
}

// nestedSource shards either the clusters or the tenants. It has one Nest for both
// clusters, or one for each.
func (p *program) nestedSource(r *rand.Rand) lifecycle.Source[resolver.Nested[string, string]] {
	clusters := func() lifecycle.Source[string] { return resolver.Namespaces(p.connect(p.hub).Namespaces(), "x") }
	only := func(name string) lifecycle.Source[string] {
		return resolver.Filter(clusters(), func(cluster string) bool { return cluster == name })
	}
	open := func(scope *lifecycle.Scope[string]) (lifecycle.Source[string], error) {
		p.noteOpen(scope)
		connect := func() *memserver.Conn { return p.connect(p.members[scope.Key()]) }
		return p.tree.build(connect, func(source lifecycle.Source[string]) lifecycle.Source[string] { return source }), nil
	}
	switch {
	case p.shards > 0 && r.IntN(2) == 0:
		return wrapInAnyOrder(p, r, resolver.Nest(sharded(p, clusters()), open), p.offboards, false)
	case r.IntN(3) == 0:
		nests := resolver.New(resolver.Nest(only("east"), open), resolver.Nest(only("west"), open))
		return wrapInAnyOrder(p, r, nests, p.offboards, p.shards > 0)
	}
	return wrapInAnyOrder(p, r, resolver.Nest(clusters(), open), p.offboards, p.shards > 0)
}

func wrapInAnyOrder[K comparable](
	p *program, r *rand.Rand, source lifecycle.Source[K], offboards, shards bool,
) lifecycle.Source[K] {
	for _, wrapper := range r.Perm(5) {
		maybe := r.IntN(3) == 0
		switch {
		case wrapper == 0 && offboards:
			source = offboarded(p, source)
		case wrapper == 1 && shards:
			source = sharded(p, source)
		case wrapper == 2 && maybe:
			source = resolver.New(source, resolver.Static[K]())
		case wrapper == 3 && maybe:
			source = resolver.Except(source, resolver.Static[K]())
		case wrapper == 4 && maybe:
			source = sourcetest.Wrap(source)
		}
	}
	return source
}

func sharded[K comparable](p *program, inner lifecycle.Source[K]) lifecycle.Source[K] {
	source, err := New(unusedConfig(), inner, Options{
		Namespace: "system", Name: "app", Shards: p.shards,
		LeaseDuration: 45 * time.Second, RenewDeadline: 25 * time.Second, RetryPeriod: 10 * time.Second,
	})
	assert.NoError(p.t, err)
	source.opts.Replica = p.name
	source.leases = p.connect(p.leases).Leases("system")
	return source
}

func offboarded[K comparable](p *program, inner lifecycle.Source[K]) lifecycle.Source[K] {
	opts := offboard.Options[K]{
		DrainTimeout: 2 * time.Minute,
		Drain: func(ctx context.Context, key K) error {
			defer p.beginDrain(fmt.Sprint(key))()
			return p.perform(ctx, "drain")
		},
		Departed: func(ctx context.Context, d offboard.Departure[K]) error {
			key := fmt.Sprint(d.Key)
			defer p.beginDeparture(key, d.Version, lifecycle.Gone(ctx))()
			err := p.perform(ctx, "depart")
			if err == nil {
				p.noteDeparted(key, d.Version, lifecycle.Gone(ctx))
			}
			return err
		},
	}
	if p.keepsRecords {
		opts.Records = checkedRecords{Records: p.connect(p.hub).ConfigMaps("system"), checker: &p.checker}
		opts.Name = "app"
	}
	source, err := offboard.New(inner, opts)
	assert.NoError(p.t, err)
	return source
}

// checkedRecords tells the checker of each record that a replica marks as lost.
type checkedRecords struct {
	offboard.Records
	checker *checker
}

func (r checkedRecords) Update(
	ctx context.Context, record *corev1.ConfigMap, opts metav1.UpdateOptions,
) (*corev1.ConfigMap, error) {
	updated, err := r.Records.Update(ctx, record, opts)
	// A write that was cancelled may have been stored all the same.
	mayBeStored := err == nil || ctx.Err() != nil
	if mayBeStored && record.Data["lost"] == "true" {
		r.checker.noteHeldAsLost(record.Data["version"])
	}
	return updated, err
}

// perform takes a while, and fails while the model says so.
func (p *program) perform(ctx context.Context, step string) error {
	if !backoff.Sleep(ctx, 2*time.Second) {
		return ctx.Err()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failing == step {
		return errScripted
	}
	return nil
}

func runProgram[K comparable](p *program, source lifecycle.Source[K], parse func(string) K) {
	lc := lifecycle.New[K](lifecycle.Options{ShutdownTimeout: time.Hour, Standby: p.elects})
	err := lc.Register("app", lifecycle.StartFunc[K](func(ctx context.Context, scope *lifecycle.Scope[K]) error {
		key := fmt.Sprint(scope.Key())
		version := scope.Version()
		end := p.beginRun(key, version)
		scope.Defer(func(ctx context.Context) error {
			time.Sleep(time.Second)
			end(lifecycle.Gone(ctx))
			return nil
		})
		return p.perform(ctx, "start")
	}))
	assert.NoError(p.t, err)
	p.desire = func(key string) lifecycle.Desire { return lc.Desire(parse(key)) }
	p.unsettled = func() error {
		for status := range lc.All() {
			if status.Phase != lifecycle.Active || status.Draining {
				return fmt.Errorf("%+v", status)
			}
			if want := p.desiredVersion(fmt.Sprint(status.Key)); want != "" && status.Version != want {
				return fmt.Errorf("%v has the version %q, not %q", status.Key, status.Version, want)
			}
		}
		ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
		defer cancel()
		return errors.Join(lc.Health().SourceErr, lc.WaitSettled(ctx))
	}

	ctx, cancel := context.WithCancel(context.Background())
	p.cancel = cancel
	elected := make(chan struct{})
	p.win = sync.OnceFunc(func() {
		p.say("%s leads", p.name)
		close(elected)
	})
	var election sync.WaitGroup
	election.Go(func() {
		select {
		case <-elected:
			lc.Lead(ctx)
		case <-ctx.Done():
		}
	})
	go func() {
		defer close(p.done)
		defer election.Wait()
		if err := lc.Run(ctx, source); err != nil {
			p.locked(func() { p.fail("%s: Run returned %v", p.name, err) })
		}
	}()
}

// kill leaves Leases and records as they are, as SIGKILL would.
func (p *program) kill() {
	p.locked(func() {
		p.dead = true
		for _, conn := range p.conns {
			conn.Fail(errScripted)
		}
		p.forgetWorkOf(p)
	})
	p.cancel()
}
