package controllerruntime

import (
	"iter"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
)

// mostNamed is how many finalizers a list in the log names.
const mostNamed = 10

// A drainTally is what all the attempts at one drain of a tenant have found and done.
type drainTally struct {
	// hasFound says that some object has held one of the finalizers, even if a reconciler removed it.
	hasFound bool
	// stripped has the objects from which the drain has removed finalizers.
	stripped map[types.UID]bool
}

// noteFound records that an object holds one of the drain's finalizers.
func (r *tenantRun) noteFound() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tally.hasFound = true
}

// noteStripped records that the drain has removed its finalizers from obj.
func (r *tenantRun) noteStripped(obj metav1.Object) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tally.stripped == nil {
		r.tally.stripped = map[types.UID]bool{}
	}
	r.tally.stripped[obj.GetUID()] = true
}

// takeTally returns the tally, and begins a new one.
func (r *tenantRun) takeTally() drainTally {
	r.mu.Lock()
	defer r.mu.Unlock()
	tally := r.tally
	r.tally = drainTally{}
	return tally
}

// cachedFinalizers yields each finalizer of each cached object in the kinds that a drain of namespace
// covers. It makes no request, and leaves out the kinds that cannot be read.
func (t *Tenants) cachedFinalizers(namespace string) iter.Seq[string] {
	return func(yield func(string) bool) {
		all, _ := t.group.Collections(namespace)
		for _, collection := range slices.DeleteFunc(all, caches.Collection.IsPinned) {
			objects, _ := collection.Objects()
			for _, obj := range objects {
				for _, name := range obj.GetFinalizers() {
					if !yield(name) {
						return
					}
				}
			}
		}
	}
}

// noteCachedFinalizers records whether a cached object holds one of Options.Finalizers. A drain calls it
// first, because the reconcilers may finish with the objects that are being deleted before it asks the
// server.
func (t *Tenants) noteCachedFinalizers(tenant *tenantRun) {
	for name := range t.cachedFinalizers(tenant.name) {
		if slices.Contains(t.opts.Finalizers, name) {
			tenant.noteFound()
			return
		}
	}
}

// logDrained logs what a drain that has finished has done, and which other finalizers are left. The line
// is a warning if a name in Options.Finalizers looks mistyped, as such a drain succeeds too.
func (t *Tenants) logDrained(tenant *tenantRun) {
	var others, similar nameList
	for name := range t.cachedFinalizers(tenant.name) {
		// The cache may lag, and still show the finalizers that the drain has removed. That of
		// Options.Rights is removed after the drain.
		if slices.Contains(t.opts.Finalizers, name) || name == t.opts.Rights.Finalizer {
			continue
		}
		others.add(name)
		if sharesDomain(name, t.opts.Finalizers) {
			similar.add(name)
		}
	}
	tally := tenant.takeTally()
	log := t.opts.Lifecycle.Logger.With(
		"key", tenant.name,
		"removedFromObjects", len(tally.stripped),
		"otherFinalizers", others.String(),
	)
	// An earlier run may have removed all of the finalizers, so to find none says nothing of their names.
	status, _ := t.lifecycle.Status(tenant.name)
	isResumed := status.DrainingSince.Before(tenant.startedAt)
	if tally.hasFound || isResumed || len(similar.names) == 0 {
		log.Info("drain has finished")
		return
	}
	log.Warn("drain found none of Options.Finalizers, but others of their domain are left; check the names",
		"finalizers", strings.Join(t.opts.Finalizers, ", "),
		"sameDomain", similar.String(),
	)
}

// sharesDomain reports whether name has a prefix before a slash, and one of finalizers has the same.
func sharesDomain(name string, finalizers []string) bool {
	domain, _, hasDomain := strings.Cut(name, "/")
	if !hasDomain {
		return false
	}
	return slices.ContainsFunc(finalizers, func(finalizer string) bool {
		return strings.HasPrefix(finalizer, domain+"/")
	})
}

// A nameList keeps the first mostNamed of its names in alphabetical order, so each costs constant time.
type nameList struct {
	names   []string
	hasMore bool
}

func (l *nameList) add(name string) {
	i, isListed := slices.BinarySearch(l.names, name)
	if isListed {
		return
	}
	l.names = slices.Insert(l.names, i, name)
	if len(l.names) > mostNamed {
		l.names = l.names[:mostNamed]
		l.hasMore = true
	}
}

func (l *nameList) String() string {
	text := strings.Join(l.names, ", ")
	if l.hasMore {
		text += " and more"
	}
	return text
}
