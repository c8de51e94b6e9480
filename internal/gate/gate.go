// Package gate admits the lists and watches that tenure makes, so that thousands of them neither
// flood a server, nor dial it all at once, nor pile up in a client's rate limiter.
//
// Each server has one gate, which all its users under one Lifecycle share. A user calls [Join]
// once, and then [Member.Admit] before each request. The members of a gate also share what they
// learn of the server's outages. A gate has no goroutine, and no timer while nothing waits.
package gate

import (
	"context"
	"sync"
)

// An Address says where a client's requests go, as far as that is known. Clients with the
// zero Address share one gate.
type Address struct {
	// Server names the API server. Members with the same Server share a gate.
	Server string
	// Limiter is the client's rate limiter. It must be comparable.
	Limiter Limiter
	// Known says that the client's RESTClient was found, and that Limiter stands for its rate
	// limiter. A nil Limiter then means that it has none.
	Known bool
	// Opaque says that the requests are a user's own, and cannot be traced.
	Opaque bool
}

// A Limiter is the part of client-go's rate limiter that a gate needs.
type Limiter interface{ QPS() float32 }

// gates has the gate of each server that is in use. A context carries it.
type gates struct {
	mu       sync.Mutex
	byServer map[string]*gate
}

type contextKey struct{}

// NewContext returns a context under which all users of a server share its gate. It returns ctx
// itself if that carries gates already.
func NewContext(ctx context.Context) context.Context {
	if ctx.Value(contextKey{}) != nil {
		return ctx
	}
	return context.WithValue(ctx, contextKey{}, &gates{byServer: map[string]*gate{}})
}

// Share returns a context with the values of ctx, and the gates of from.
func Share(ctx, from context.Context) context.Context {
	return context.WithValue(ctx, contextKey{}, from.Value(contextKey{}))
}

// A gate admits the requests to one server. It lives as long as it has members.
type gate struct {
	all    *gates
	server string

	answers   *line // bounds the requests that the server is working on
	dials     *line // bounds those that look for a connection
	transport transport

	// all.mu guards these two.
	members map[*Member]struct{}
	clients map[Address]*client

	outages outages
}

// A client is what the members with one Address share.
type client struct {
	gate    *gate
	address Address
	limiter *line // bounds the lists that wait in its rate limiter; nil if it has none
	members int   // guarded by the same lock as the gate's members
}

// A Member is one user of a gate, such as a watch.
type Member struct {
	*client

	// The lock of the gate's outages guards these two.
	restored  bool                    // a restore has been announced since the last TakeRestored
	interrupt context.CancelCauseFunc // nil until OnRestore
}

// Join makes the caller a Member of the server's gate, until it calls Leave. Outside a
// context from NewContext, it gets a gate of its own.
func Join(ctx context.Context, address Address) *Member {
	all := NewContext(ctx).Value(contextKey{}).(*gates)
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

// Leave ends m's membership. All of its requests must be done.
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
