package listwatch

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/revision"
)

// After etcd is restored from a snapshot, the server accepts a watch from a version that it
// has yet to reach, and sends nothing until it has. Only a consistent list shows that its
// revision has gone back.

// checkTimeout keeps a namespace whose lists hang from holding up the checks of the others.
const checkTimeout = 10 * time.Second

// noteOutages sets needsCheck if the server has been unavailable since the loop's last watch ended.
func (l *loop[L, I]) noteOutages() {
	if l.member.WasUnavailable(l.lostAt) {
		l.needsCheck.Store(true)
	}
}

// check asks, on a new goroutine, whether the server has been restored, because events must flow
// meanwhile. If it has, the gate cancels the attempt. Otherwise onAnswer is called when the server
// answers or refuses. The end of the attempt cancels the check, and waits for it.
func (l *loop[L, I]) check(ctx context.Context, onAnswer func()) {
	seen := l.highestSeen()
	l.checks.Go(func() {
		ask := func() (uint64, error) { return l.askRevision(ctx, seen) }
		mustAskItself := l.opts.Listed != nil
		// This needs no backoff, because the gate spaces the tries out.
		for ctx.Err() == nil {
			err := l.member.Check(ctx, seen, mustAskItself, ask)
			switch {
			case err == nil:
				l.needsCheck.Store(false)
				onAnswer()
				return
			case errors.Is(err, gate.ErrRestored):
				return
			case isRefusal(err):
				// The server is alive, but may have yet to load its roles.
				onAnswer()
			}
		}
	})
}

// highestSeen returns the highest revision that the Sink has received, or zero if that is unknown.
func (l *loop[L, I]) highestSeen() uint64 {
	if l.opts.Seen == nil {
		return revision.Of(l.version)
	}
	return max(revision.Of(l.version), l.opts.Seen())
}

// askRevision returns the server's revision, from a list of one object. It returns seen for a
// server whose versions are not numbers.
func (l *loop[L, I]) askRevision(ctx context.Context, seen uint64) (uint64, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var version string
	send := func(ctx context.Context, _ *request) error {
		timeout := time.AfterFunc(checkTimeout, cancel)
		defer timeout.Stop()
		return panics.Catch(func() error {
			page, err := l.listPage(ctx, metav1.ListOptions{Limit: 1})
			if err != nil {
				return err
			}
			listMeta, err := meta.ListAccessor(page)
			if err != nil {
				return err
			}
			version = listMeta.GetResourceVersion()
			return nil
		})
	}
	err := admit(ctx, l.member, gate.Request{Class: gate.Urgent}, func() {}, send)
	return cmp.Or(revision.Of(version), seen), err
}

// noticeRestore calls Options.Listed for a list of the given version, before the Sink receives it.
// If that list is the first sign of a restore, it also tells the gate's other members.
func (l *loop[L, I]) noticeRestore(version string) {
	seen := l.highestSeen()
	listed := revision.Of(version)
	if revision.IsBefore(listed, seen) && !l.wasRestored {
		l.member.AnnounceRestore()
		l.wasRestored = true
	}
	followsRestore := l.wasRestored || revision.IsLeap(seen, listed)
	l.wasRestored = false
	if l.opts.Listed != nil {
		l.opts.Listed(l.listedRevision(version), followsRestore)
	}
}
