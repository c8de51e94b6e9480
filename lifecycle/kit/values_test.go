package kit_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/unread"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

func TestValuesLearnTheirOwnerFromAScopeAndKnowNothingUntilThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var values kit.Values[string, int]
		find := func(key string) error {
			_, err := values.Find(key)
			return err
		}
		assert.Equal(t, unread.ErrNotSynced, find("a"))

		lc := lifecycle.New[string](lifecycle.Options{})
		ran := make(chan error, 1)
		start := func(_ context.Context, s *lifecycle.Scope[string]) error {
			values.Put(s, 1)
			return nil
		}
		assert.NoError(t, lc.Register("s", lifecycle.StartFunc[string](start)))
		go func() { ran <- lc.Run(t.Context(), nil) }()
		t.Cleanup(func() { assert.NoError(t, <-ran) })
		assert.NoError(t, lc.Add(t.Context(), "a"))
		assert.Equal(t, []error{nil, unread.ErrNotWatched}, []error{find("a"), find("b")})
	})
}
