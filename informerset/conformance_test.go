package informerset_test

import (
	"context"
	"reflect"
	goruntime "runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
)

// A trait is something that not every feed promises.
type trait int

const (
	// perNamespace: each key has watches of its own, which sync, fail and end apart.
	perNamespace trait = 1 << iota
	// ownRequests: the feed makes the requests, so it sees every failure and stops at once.
	ownRequests
)

// A feedRow is one way to fill a View. Every row passes every scenario whose
// traits it has.
type feedRow struct {
	name   string
	traits trait
	// watchListGate is the state of client-go's WatchListClient gate.
	watchListGate bool
	// newFeeds is called once for each world. Feeds that it makes for the same
	// server and options must be able to share a watch.
	newFeeds func() func(*server, feedOptions) feed
}

func feedRows() []feedRow {
	return []feedRow{
		{name: "Reflector", traits: perNamespace | ownRequests, watchListGate: true, newFeeds: reflectorFeeds(false)},
		{name: "ReflectorWatchList", traits: perNamespace | ownRequests, watchListGate: true, newFeeds: reflectorFeeds(true)},
		{name: "ClusterWide", traits: ownRequests, watchListGate: true, newFeeds: clusterWideFeeds},
		{name: "FromFunc", traits: perNamespace, newFeeds: funcFeeds},
		{name: "FromFactory", traits: perNamespace, newFeeds: factoryFeeds},
		{name: "FromInformer", traits: perNamespace, watchListGate: true, newFeeds: informerFeeds},
	}
}

type scenario struct {
	test  func(*world)
	needs trait
}

func scenarios() []scenario {
	return []scenario{
		{test: readsFollowTheServer},
		{test: unwatchedKeysAreNotAbsent},
		{test: listAllWaitsForTheSource},
		{test: listAllWaitsForEveryKey, needs: perNamespace},
		{test: nothingShowsUntilAllKindsHaveSynced},
		{test: indexesServePresentAndFutureKeys},
		{test: aPanickingIndexFailsOnlyItsQueries},
		{test: generatedListersWork},
		{test: theIndexerIsCompleteAndReadOnly},
		{test: labelSelectorsFilterReadsAndEvents},
		{test: selectorsReachTheServer, needs: ownRequests},
		{test: transformsShapeWhatIsHeld},
		{test: malformedObjectsDegradeButNeverLookAbsent},

		{test: handlersHearAWholeStory},
		{test: everyKindAndHandlerFollowsALaterKey},
		{test: replayIsOncePerHandlerWheneverItIsAdded},
		{test: handlersJoiningUnderLoadMissAndRepeatNothing},
		{test: shutdownSendsNoFinalEvents},
		{test: aNewVersionIsReplacedNotRemoved},
		{test: aScopeLeavesBeforeItsDefers},
		{test: oneConsumerStopsAndTheOtherGoesOn},
		{test: finalEventsMatchWhatWasHeardBehindABlockedHandler},
		{test: anInterruptedReplayLeavesOnlyWhatWasGiven},
		{test: aBlockedHandlerHoldsUpOnlyItsKeyAndIsNamed},
		{test: handlerPanicsDegradeTheKey},
		{test: handlersMayCallTheLibrary},
		{test: registrationsWaitResyncAndRemove},
		{test: aRemovedHandlerIsAwaitedButLeavesNoProblem},
		{test: aGapYieldsOnlyTheDifference},

		{test: aSetWorksAlone},
		{test: syncIsNotPolledSlowly},
		{test: consumersShareOneWatch},
		{test: aRestartInheritsNothing},
		{test: removeEndsTheKeysWatches, needs: perNamespace},
		{test: removeFreesTheKeysObjects},
		{test: removeInterruptsAHungList},
		{test: aFailedStartIsUndoneAndHeals},
		{test: aForbiddenKeyFailsAlone, needs: perNamespace},
		{test: aMissingKindIsNoMissingObject},
		{test: lostRightsDegradeAndHeal},
		{test: outagesAreReportedAndKeepTheCache, needs: ownRequests},
		{test: stopsAreImmediateInAnOutage, needs: ownRequests},
		{test: aLateKindGatesOnlyItself},
		{test: lateKindsArePacedButNotHeldUp, needs: perNamespace},
		{test: anOptionalKindDegradesInsteadOfFailing},
		{test: closingAViewEndsOnlyThatKind},
		{test: closingAViewReleasesTheStartThatWaitsForIt},
		{test: closingAViewWaitsForAKeyThatIsStopping},
		{test: aliasedKeysShareARun},
		{test: subscribersShareARun},
	}
}

func TestConformance(t *testing.T) {
	for _, row := range feedRows() {
		t.Run(row.name, func(t *testing.T) {
			featuretesting.SetFeatureDuringTest(t, features.WatchListClient, row.watchListGate)
			for _, s := range scenarios() {
				if row.traits&s.needs != s.needs {
					continue
				}
				name := goruntime.FuncForPC(reflect.ValueOf(s.test).Pointer()).Name()
				t.Run(name[strings.LastIndexByte(name, '.')+1:], func(t *testing.T) { inWorld(t, row, s.test) })
			}
		})
	}
}

// inWorld runs test in a bubble, which also fails if a goroutine is left.
func inWorld(t *testing.T, row feedRow, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, row)
		t.Cleanup(func() {
			synctest.Wait()
			w.equal("watches left open", w.maps.watching("")+w.secrets.watching(""), 0)
		})
		test(w)
	})
}

func reflectorFeeds(watchList bool) func() func(*server, feedOptions) feed {
	return func() func(*server, feedOptions) feed {
		return func(s *server, opts feedOptions) feed {
			opts.WatchList = watchList
			return informerset.Reflector(s.client, opts)
		}
	}
}

func clusterWideFeeds() func(*server, feedOptions) feed {
	return func(s *server, opts feedOptions) feed { return informerset.ClusterWide(s.client, opts) }
}

// namespaceFactory is client-go's factory, with informers on the test's servers.
type namespaceFactory struct {
	informers.SharedInformerFactory
	namespace string
}

func newNamespaceFactory(namespace string) (namespaceFactory, error) {
	return namespaceFactory{informers.NewSharedInformerFactory(nil, 0), namespace}, nil
}

func (s *server) pick(f namespaceFactory) cache.SharedIndexInformer {
	return f.InformerFor(s.kind, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
		return s.newInformer(f.namespace)
	})
}

// resyncPeriod is not zero, or client-go v0.34 would wait on a global channel
// and so stop the bubble's clock.
const resyncPeriod = 1000 * time.Hour

func (s *server) newInformer(namespace string) cache.SharedIndexInformer {
	c := s.client(namespace)
	return cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return c.List(ctx, opts)
		},
		WatchFuncWithContext: c.Watch,
	}, &object{}, resyncPeriod, cache.Indexers{})
}

func factoryFeeds() func(*server, feedOptions) feed {
	factories := informerset.NewFactories(newNamespaceFactory)
	return func(s *server, opts feedOptions) feed { return informerset.FromFactory(factories, s.pick, opts) }
}

func informerFeeds() func(*server, feedOptions) feed {
	return sharedIfPlain(func(s *server, opts feedOptions) feed { return informerset.FromInformer(s.newInformer, opts) })
}

func sharedIfPlain(newFeed func(*server, feedOptions) feed) func(*server, feedOptions) feed {
	plain := map[*server]feed{} // only one and the same Feed is shared
	return func(s *server, opts feedOptions) feed {
		if !reflect.ValueOf(opts).IsZero() {
			return newFeed(s, opts)
		}
		if _, ok := plain[s]; !ok {
			plain[s] = newFeed(s, opts)
		}
		return plain[s]
	}
}

// funcFeeds lists and watches as a user might, with the public Sink alone.
func funcFeeds() func(*server, feedOptions) feed {
	return sharedIfPlain(func(s *server, opts feedOptions) feed {
		return informerset.FromFunc(func(ctx context.Context, namespace string, sink informerset.Sink) error {
			for ctx.Err() == nil {
				if err := listAndWatch(ctx, s.client(namespace), sink); err != nil {
					return err
				}
			}
			return nil
		}, opts)
	})
}

func listAndWatch(ctx context.Context, c client, sink informerset.Sink) error {
	list, err := c.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	objs, _ := meta.ExtractListWithAlloc(list)
	sink.Replace(objs)
	w, err := c.Watch(ctx, metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	if err != nil {
		return err
	}
	defer w.Stop()
	for sink.Synced(); ; {
		select {
		case <-ctx.Done():
			return nil
		case e := <-w.ResultChan():
			switch e.Type {
			case watch.Added, watch.Modified:
				sink.Put(e.Object)
			case watch.Deleted:
				sink.Delete(e.Object)
			default:
				return nil
			}
		}
	}
}
