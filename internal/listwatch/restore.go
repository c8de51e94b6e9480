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

// isInDoubt reports whether the server has been unavailable while the loop had no watch.
func (l *loop[L, I]) isInDoubt() bool {
	if l.member.WasUnavailable(l.lostAt) {
		l.owesCheck.Store(true)
	}
	return l.owesCheck.Load()
}

// check makes sure that the server has not been restored, and calls isAlive when that
// answers. It does not block, because events must flow meanwhile. The end of the attempt
// cancels it, and waits.
func (l *loop[L, I]) check(ctx context.Context, isAlive func()) {
	seen := l.seen()
	l.checks.Go(func() {
		ask := func() (uint64, error) { return l.askRevision(ctx, seen) }
		for ctx.Err() == nil { // the gate spaces the tries out
			err := l.member.Check(ctx, seen, l.opts.Listed != nil, ask)
			switch {
			case err == nil:
				l.owesCheck.Store(false)
				isAlive()
				return
			case errors.Is(err, gate.ErrRestored):
				return
			case isRefusal(err): // as from a server that has yet to load its roles
				isAlive()
			}
		}
	})
}

func (l *loop[L, I]) seen() uint64 {
	if l.opts.Seen == nil {
		return revision.Of(l.version)
	}
	return max(revision.Of(l.version), l.opts.Seen())
}

// askRevision lists one object. It returns seen for a server whose versions are not numbers.
func (l *loop[L, I]) askRevision(ctx context.Context, seen uint64) (uint64, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var version string
	err := admit(ctx, l.member, gate.Request{Class: gate.Urgent}, func() {}, func(ctx context.Context, _ *request) error {
		defer time.AfterFunc(checkTimeout, cancel).Stop()
		return panics.Catch(func() error {
			list, err := l.list(ctx, metav1.ListOptions{Limit: 1})
			if err != nil {
				return err
			}
			about, err := meta.ListAccessor(list)
			if err == nil {
				version = about.GetResourceVersion()
			}
			return err
		})
	})
	return cmp.Or(revision.Of(version), seen), err
}

// noticeRestore comes before the Sink gets a list of the given version. That list may be the
// first sign of a restore.
func (l *loop[L, I]) noticeRestore(version string) {
	seen, listed := l.seen(), revision.Of(version)
	if revision.IsBefore(listed, seen) && !l.wasRestored {
		l.member.AnnounceRestore()
		l.wasRestored = true
	}
	followsRestore := l.wasRestored || revision.IsLeap(seen, listed)
	l.wasRestored = false
	if !l.isReal {
		listed = 0
	}
	if l.opts.Listed != nil {
		l.opts.Listed(listed, followsRestore)
	}
}
