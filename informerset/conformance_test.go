package informerset_test

import (
	"reflect"
	goruntime "runtime"
	"strings"
	"testing"
)

// A scenario is a test that every feed with the traits must pass.
type scenario struct {
	test  func(*fixture)
	needs trait
}

// name returns the name of the scenario's function.
func (s scenario) name() string {
	qualified := goruntime.FuncForPC(reflect.ValueOf(s.test).Pointer()).Name()
	return qualified[strings.LastIndexByte(qualified, '.')+1:]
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
		{test: labelSelectorsFilterWhatTheServerDoesNot},
		{test: selectorsReachTheServer, needs: ownRequests},
		{test: transformsShapeWhatIsHeld},
		{test: malformedObjectsDegradeButNeverLookAbsent},

		{test: handlersReceiveEveryEventInOrder},
		{test: everyKindAndHandlerFollowsALaterKey},
		{test: replayIsOncePerHandlerWheneverItIsAdded},
		{test: handlersJoiningUnderLoadMissAndRepeatNothing},
		{test: shutdownSendsNoFinalEvents},
		{test: aNewVersionIsReplacedNotRemoved},
		{test: aScopeLeavesBeforeItsDefers},
		{test: oneConsumerStopsAndTheOtherGoesOn},
		{test: finalEventsMatchWhatWasReceivedBehindABlockedHandler},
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
	for _, c := range feedCases() {
		c.run(t, func(t *testing.T) {
			for _, s := range scenarios() {
				if c.traits.has(s.needs) {
					t.Run(s.name(), func(t *testing.T) { withFeed(t, c, s.test) })
				}
			}
		})
	}
}
