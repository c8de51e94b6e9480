// Package gate admits the requests that open watches, so that thousands of them neither
// flood a server, nor dial it all at once, nor pile up in a client's rate limiter.
//
// Each server has one gate, which all who use it under one Lifecycle share. A gate has
// no goroutine, and no timer while nothing waits.
package gate

import (
	"context"
	"sync"
)

// An Address says where a client's requests go, as far as that is known. Clients with the
// zero Address share one gate.
type Address struct {
	Server string
	// Limiter is the client's rate limiter. It must be comparable.
	Limiter Limiter
	// Known says that the client was recognised, and so has no limiter if that is nil.
	Known bool
	// Opaque says that the requests are a user's own, and cannot be traced.
	Opaque bool
}

// A Limiter is the part of client-go's rate limiter that a gate needs.
type Limiter interface{ QPS() float32 }

// gates has the gate of each server that is in use.
type gates struct {
	mu       sync.Mutex
	byServer map[string]*gate
}

type key struct{}

// NewContext returns a context under which all users of a server share its gate. That is
// ctx itself if it already is one.
func NewContext(ctx context.Context) context.Context {
	if ctx.Value(key{}) != nil {
		return ctx
	}
	return context.WithValue(ctx, key{}, &gates{byServer: map[string]*gate{}})
}

// Share returns a context with the values of ctx, and the gates of from.
func Share(ctx, from context.Context) context.Context {
	return context.WithValue(ctx, key{}, from.Value(key{}))
}

// A gate is one server's. It lives as long as it has members.
type gate struct {
	all    *gates
	server string

	answers   *line // bounds the requests that the server is working on
	dials     *line // bounds those that look for a connection
	transport transport

	// The lock of all guards these two.
	members map[*Member]struct{}
	clients map[Address]*client

	outages outages
}

// A client is what the members with one Address share.
type client struct {
	gate    *gate
	address Address
	limiter *line // bounds the lists that wait in its rate limiter; nil if it has none
	members int
}

// A Member is one user of a gate, such as a watch.
type Member struct {
	*client

	// The lock of the gate's outages guards these two.
	restored  bool
	interrupt context.CancelCauseFunc
}

// Join makes the caller a Member of the server's gate, until it calls Leave. Outside a
// context from NewContext, it gets a gate of its own.
func Join(ctx context.Context, address Address) *Member {
	all := NewContext(ctx).Value(key{}).(*gates)
	all.mu.Lock()
	defer all.mu.Unlock()
	g := all.byServer[address.Server]
	if g == nil {
		g = newGate(all, address)
		all.byServer[address.Server] = g
	}
	c := g.clients[address]
	if c == nil {
		c = &client{gate: g, address: address, limiter: newLimiterLine(address)}
		g.clients[address] = c
	}
	c.members++
	m := &Member{client: c}
	g.members[m] = struct{}{}
	return m
}

func newGate(all *gates, address Address) *gate {
	g := &gate{
		all:     all,
		server:  address.Server,
		answers: &line{width: mostUnanswered, stall: stallTime},
		dials:   &line{width: firstDials, stall: stallTime},
		members: map[*Member]struct{}{},
		clients: map[Address]*client{},
	}
	g.transport.isTraced.Store(address.Known)
	return g
}

// Address returns what m joined with.
func (m *Member) Address() Address { return m.address }

// Leave follows the end of all of m's requests.
func (m *Member) Leave() {
	g := m.gate
	g.all.mu.Lock()
	defer g.all.mu.Unlock()
	delete(g.members, m)
	if len(g.members) == 0 {
		delete(g.all.byServer, g.server)
	}
	m.members--
	if m.members == 0 {
		delete(g.clients, m.address)
	}
}
