package lifecycle

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
)

// noticeShutdown begins the shutdown if Run's context has ended.
func (l *Lifecycle[K]) noticeShutdown() {
	if l.stage == running && signals.IsClosed(l.runDone) {
		l.beginShutdown()
	}
}

// beginShutdown cancels the source, and tells every key to stop. It does not wait for them.
func (l *Lifecycle[K]) beginShutdown() {
	if l.stage != running {
		return
	}
	l.stage = shuttingDown
	l.giveUpAt = time.Now().Add(l.opts.ShutdownTimeout)
	close(l.shutdownBegun)
	// The source is cancelled first, so that a resolver is empty before any teardown.
	if l.stopSource != nil {
		l.stopSource()
	}
	for _, e := range l.entries {
		l.markUndesired(e, stop{cause: CauseShutdown})
		// A cleanup that is in backoff gets its last try now.
		e.retryNow()
		l.reconcile(e)
	}
	l.wakeLoop()
}

// onlyRootIsLeft reports whether the shutdown has ended every key and the source.
func (l *Lifecycle[K]) onlyRootIsLeft() bool {
	return l.stage == shuttingDown && len(l.entries) == 0 && !l.sourceRunning
}

// hasShutDown reports whether Run has nothing left to wait for.
func (l *Lifecycle[K]) hasShutDown() bool {
	return l.onlyRootIsLeft() && l.root.ended && l.activeMailboxes == 0
}

// giveUpShutdown is called without the lock once ShutdownTimeout has passed. It returns an error
// that names what is still running, or nil if all has ended in the meantime.
func (l *Lifecycle[K]) giveUpShutdown() error {
	left := l.describeUnfinishedKeys()

	l.lock()
	defer l.advanceAndUnlock()
	if l.sourceRunning {
		left = append(left, "the source has not returned")
	}
	if l.activeMailboxes > 0 {
		left = append(left, "an observer has not returned")
	}
	if l.root.stopping && !l.root.ended {
		left = append(left, "the root scope has not stopped")
	}
	// A key that hangs must not keep the root's work going.
	l.stopRoot()
	if len(left) == 0 {
		return nil
	}
	return fmt.Errorf("lifecycle: shutdown gave up after %v: %s", l.opts.ShutdownTimeout, strings.Join(left, "; "))
}

// describeUnfinishedKeys returns a text for each of the first few keys that are left, and one that
// counts the others. It is called without the lock.
func (l *Lifecycle[K]) describeUnfinishedKeys() []string {
	const (
		mostKeys = 20
		// Each key gets a share of the longest error, with room to spare for the rest of its text.
		bytesPerKey = problems.MaxText / (mostKeys + 5)
	)
	var texts []string
	for status := range l.All() {
		texts = append(texts, problems.Clip(errors.New(status.describeUnfinished()), bytesPerKey))
	}
	slices.Sort(texts)
	if len(texts) > mostKeys {
		texts = append(texts[:mostKeys], fmt.Sprintf("and %d more keys", len(texts)-mostKeys))
	}
	return texts
}
