package informerset_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// A storyChecker is a Handler that fails the test if an event does not follow
// from those before it.
type storyChecker struct {
	w      *world
	mu     sync.Mutex
	held   map[string]*object
	events int
}

func newStoryChecker(w *world) *storyChecker { return &storyChecker{w: w, held: map[string]*object{}} }

func (c *storyChecker) hear(_ context.Context, e event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.events++
	last := c.held[e.Object.Name]
	switch {
	case (last == nil) != (e.Type == informerset.Added):
		c.w.Errorf("%v %s, when it was known: %t", e.Type, describe(e.Object), last != nil)
	case last != nil && last.UID != e.Object.UID:
		c.w.Errorf("%v %s is about another object than %s", e.Type, describe(e.Object), describe(last))
	case e.Type == informerset.Updated && e.Old.ResourceVersion != last.ResourceVersion:
		c.w.Errorf("Old is %s, but the last one heard was %s", describe(e.Old), describe(last))
	}
	if c.held[e.Object.Name] = e.Object; e.Type == informerset.Deleted || e.Type == informerset.LeftScope {
		delete(c.held, e.Object.Name)
	}
}

func (c *storyChecker) heard() (objects []string, events int) {
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	return describeAll(slices.Collect(maps.Values(c.held))), c.events
}

func TestReadsStayCurrentWhileAHandlerBlocksAndStatusNamesIt(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.maps.put("a/old", "1")
		v, r := w.watch(w.maps, feedOptions{}), &recorder{}
		w.run()
		w.add("a", "b")
		blocked, release := w.blocker()
		v.Handle(func(ctx context.Context, e event) {
			if r.hear(ctx, e); e.Object.Name == "blocker" {
				<-blocked
			}
		})
		w.heard(r, "Added a/old=1 initial")
		w.maps.put("a/blocker", "1")
		w.heard(r, "Added a/blocker=1")
		w.maps.put("a/new", "1")
		w.maps.delete("a/old")
		w.holds(v, "a", "a/blocker=1", "a/new=1")
		_, err := v.Get("a", "old")
		w.equal("the deleted object is not found", apierrors.IsNotFound(err), true)

		time.Sleep(4 * time.Second)
		w.isNow("a", lifecycle.Active)
		w.reachesWithin(2*time.Second, "a", lifecycle.Degraded, "configmaps handler 1")
		w.isNow("b", lifecycle.Active)
		release()
		w.heard(r, "Added a/new=1", "Deleted a/old=1")
		w.reachesWithin(2*time.Second, "a", lifecycle.Active)
	})
}

func TestASlowHandlersBacklogIsBoundedAndShows(t *testing.T) {
	withEachFeed(t, ownRequests, func(w *world) {
		const perSecond, writes, mostBehind = 100, 6000, 1500
		w.maps.put("a/hot", "0")
		v, story := w.watch(w.maps, feedOptions{}), newStoryChecker(w)
		var latest atomic.Int64
		v.Handle(func(ctx context.Context, e event) {
			story.hear(ctx, e)
			latest.Store(int64(valueOf(e.Object)))
			time.Sleep(20 * time.Millisecond)
		})
		w.run()
		w.add("a")
		shown := false
		for i := 1; i <= writes; i++ {
			time.Sleep(time.Second / perSecond)
			if w.maps.put("a/hot", strconv.Itoa(i)); i%perSecond != 0 {
				continue
			}
			w.readsNow(v, "a", "hot", strconv.Itoa(i))
			if behind := int64(i) - latest.Load(); behind > mostBehind {
				w.Fatalf("the handler is %d writes behind", behind)
			}
			if status, _ := w.set.Status("a"); status.Phase == lifecycle.Degraded {
				w.says(status.Err, "configmaps handler 1")
				shown = shown || strings.Contains(status.Err.Error(), "events behind")
			}
		}
		w.equal("status showed the backlog", shown, true)
		time.Sleep(mostBehind * 20 * time.Millisecond)
		w.isNow("a", lifecycle.Active)
		w.equal("the last value heard", latest.Load(), int64(writes))
	})
}

// churnObjects creates, changes and deletes twenty objects of the key "a". It
// checks that reads follow, and returns what exists in the end.
func churnObjects(w *world, v *view, writes int) []string {
	w.Helper()
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // a fixed sequence
	exist := map[string]string{}
	for i := range writes {
		id := fmt.Sprint("a/object-", random.IntN(20))
		if exist[id] != "" && random.IntN(4) == 0 {
			w.maps.delete(id)
			delete(exist, id)
		} else {
			w.maps.put(id, strconv.Itoa(i))
			exist[id] = id + "=" + strconv.Itoa(i)
		}
		if i%100 == 99 { // before the server's buffer is full
			w.holds(v, "a", slices.Sorted(maps.Values(exist))...)
		}
	}
	return slices.Sorted(maps.Values(exist))
}

func TestACoalescedBacklogTellsEachObjectsWholeStory(t *testing.T) {
	for name, c := range map[string]struct {
		writes      int
		lasts       time.Duration
		removeFirst bool
	}{
		"long for a second":    {writes: 1500, lasts: 2 * time.Second},
		"huge":                 {writes: 10_300},
		"cut short by removal": {writes: 1500, lasts: 2 * time.Second, removeFirst: true},
	} {
		t.Run(name, func(t *testing.T) {
			withEachFeed(t, 0, func(w *world) {
				v, story := w.watch(w.maps, feedOptions{}), newStoryChecker(w)
				src := w.runSourced()
				src.Add("a", "")
				w.ok(w.reaches("a", lifecycle.Active))
				blocked, release := w.blocker()
				v.Handle(func(ctx context.Context, e event) {
					if story.hear(ctx, e); valueOf(e.Object) >= 50 { // by then it knows most objects
						<-blocked
					}
				})
				synctest.Wait()
				exist := churnObjects(w, v, c.writes)
				time.Sleep(c.lasts)
				if !c.removeFirst {
					w.maps.put("a/last", "0")
					w.readsNow(v, "a", "last", "0")
					release()
					objects, events := story.heard()
					w.equal("what the handler knows", objects, append([]string{"a/last=0"}, exist...))
					if events > 500 {
						w.Errorf("the handler heard %d events for %d writes to 20 objects", events, c.writes)
					}
				}
				removed := src.Remove("a", lifecycle.Deleted)
				synctest.Wait()
				release()
				<-removed
				objects, _ := story.heard()
				w.equal("objects without an end", objects, []string(nil))
			})
		})
	}
}

func TestAReplayThatMakesProgressMayOutlastStartTimeout(t *testing.T) {
	const objects, each = 200, 750 * time.Millisecond
	for name, run := range map[string]func(*world, *view, informerset.Handler[string, *object]){
		"Handle": func(w *world, v *view, h informerset.Handler[string, *object]) {
			v.Handle(h)
			w.run()
		},
		"HandleScope": func(w *world, v *view, h informerset.Handler[string, *object]) { w.run(handleScope(v, h)) },
	} {
		t.Run(name, func(t *testing.T) {
			withEachFeed(t, 0, func(w *world) {
				w.maps.putMany("a", objects)
				var replayed atomic.Int32
				run(w, w.watch(w.maps, feedOptions{}), func(_ context.Context, e event) {
					if e.Initial {
						time.Sleep(each)
						replayed.Add(1)
					}
				})
				w.add("a")
				w.equal("objects replayed", replayed.Load(), int32(objects))
				w.reachesWithin(5*time.Second, "a", lifecycle.Active)
			})
		})
	}
}

func TestAnIdleKeyHasNoGoroutineForItsHandlers(t *testing.T) {
	withEachFeed(t, ownRequests, func(w *world) {
		const keys = 50
		v := w.watch(w.maps, feedOptions{})
		w.run()
		for i := range keys {
			w.add(fmt.Sprint("key-", i))
		}
		synctest.Wait()
		before := runtime.NumGoroutine()
		r := record(v)
		for i := range keys {
			w.maps.put(fmt.Sprint("key-", i, "/x"), "1")
		}
		synctest.Wait()
		w.equal("events", len(r.take()), keys)
		if more := runtime.NumGoroutine() - before; more > keys/5 {
			w.Errorf("%d idle keys have %d more goroutines with a handler", keys, more)
		}
	})
}
