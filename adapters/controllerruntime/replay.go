package controllerruntime

import (
	"context"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// replayPause spaces out the replays that a stream of handovers asks for.
const replayPause = 2 * time.Second

// replays are the namespaces whose requests this replica has just taken on. "" means all.
type replays struct {
	asked      chan struct{}
	mu         sync.Mutex
	namespaces map[string]bool
}

// replayFixed gives handlers, as new, the objects that every replica caches, and whose
// requests this one has been dropping.
func (t *Tenants) replayFixed(namespace string) {
	for _, c := range *t.caches.Load() {
		c.replays.mu.Lock()
		if c.replays.namespaces == nil {
			c.replays.namespaces = map[string]bool{}
		}
		c.replays.namespaces[namespace] = true
		c.replays.mu.Unlock()
		select {
		case c.replays.asked <- struct{}{}:
		default:
		}
	}
}

func (c *tenantCache) replayOnRequest(ctx context.Context) {
	for rested := true; rested; rested = sleep(ctx, replayPause) {
		select {
		case <-c.replays.asked:
		case <-ctx.Done():
			return
		}
		c.replays.mu.Lock()
		wanted := c.replays.namespaces
		c.replays.namespaces = nil
		c.replays.mu.Unlock()
		match := func(obj client.Object) bool { return wanted[""] || wanted[obj.GetNamespace()] }
		for _, k := range c.informers() {
			if p := k.parts.Load(); p != nil && p.whole != nil {
				k.replay(p.whole, clusterKey, match)
			} else if p != nil {
				for namespace, part := range p.pinned {
					k.replay(part, namespace, match)
				}
			}
		}
	}
}

// replay gives the objects that match to the handlers again, as additions.
func (k *informer) replay(p *part, key string, match func(client.Object) bool) {
	k.mu.Lock()
	for r := range k.registrations {
		r.asAdds.Store(true)
	}
	k.mu.Unlock()
	objs, _ := p.view.List(key)
	p.view.Replay(key, slices.DeleteFunc(objs, func(obj client.Object) bool { return !match(obj) })...)
}
