package kubeconfig_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/kubeconfig"
)

func TestVersionFollowsTheKubeconfigsBytesAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		one := file(server, "token: one")
		r := run(t, kubeconfig.Options{}, one)
		r.expect("start one")
		first := r.status().Version

		annotated := secret(one)
		annotated.Annotations = map[string]string{"by": "ops"}
		annotated.Labels["tier"] = "gold"
		annotated.Data["notes"] = []byte("x")
		r.update(annotated)
		r.expect()
		assert.Equal(t, first, r.status().Version)

		r.update(secret(file(server, "token: two")))
		r.expect("stop one: restarted", "start two")
		assert.Equal(t, false, r.status().Version == first)

		r.update(secret(one))
		r.expect("stop two: restarted", "start one")
		assert.Equal(t, first, r.status().Version)
		assert.Equal(t, first, run(t, kubeconfig.Options{}, one).status().Version) // as another process would see it
		namesake := secret(one)
		namesake.UID = "another"
		assert.Equal(t, false, newRig(t, kubeconfig.Options{}, namesake).run().status().Version == first) // salted
	})
}

func TestNewKubeconfigCancelsAHungStartAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, kubeconfig.Options{}, file(server, "token: hang"))
		r.expect("start hang")
		r.update(secret(file(server, "token: two")))
		r.expect("stop hang: restarted", "start two")
	})
}

func TestUnlabelledOrDeletedSecretStopsItsCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		labelled, unlabelled := secret(file(server, "token: one")), secret(file(server, "token: one"))
		unlabelled.Labels = nil
		r := newRig(t, kubeconfig.Options{}, unlabelled).run()
		r.expect()
		assert.Equal(t, true, r.lc.Health().Ready)
		r.update(labelled)
		r.update(unlabelled)
		r.update(labelled)
		r.hub.Remove(labelled)
		r.expect("start one", "stop one: removed", "start one", "stop one: removed")
	})
}

func TestRelistFindsADeletionThatTheWatchMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, kubeconfig.Options{}, file(server, "token: one"))
		r.conn.Lag(true)
		r.hub.Remove(secret(""))
		r.hub.Compact()
		r.expect("start one")
		r.conn.Lag(false)
		time.Sleep(time.Minute)
		r.expect("stop one: removed")
	})
}

func TestOptionsKeyNamesTheEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, kubeconfig.Options{Key: "value"}, file(server, "token: one"))
		r.expectRefused(`entry "value" is missing`)
		moved := secret("")
		moved.Data["value"] = []byte(file(server, "token: two"))
		r.update(moved)
		r.expect("start two")
	})
}

func TestNewRefusesBadArguments(t *testing.T) {
	_, err := kubeconfig.New(nil, kubeconfig.Options{Selector: "a"})
	assert.ErrorContains(t, err, "client is nil")
	for selector, want := range map[string]string{
		"":        "is empty",
		" ":       "is empty",
		"a in (":  `invalid label selector "a in ("`,
		"null":    "unset",
		"a=x,a=y": "never match",
	} {
		_, err := kubeconfig.New(memserver.New("").Connect().Secrets(""), kubeconfig.Options{Selector: selector})
		assert.ErrorContains(t, err, want)
	}
	for want, opts := range map[string]kubeconfig.Options{
		`"argo-cd"`:             {Format: "argo"},
		"names its own entries": {Format: kubeconfig.Istio, Key: "east"},
		"not a valid name":      {Selector: "a", Key: "<no value>"},
	} {
		_, err := kubeconfig.New(memserver.New("").Connect().Secrets(""), opts)
		assert.ErrorContains(t, err, want)
	}
}

func TestSecondRunFailsAndLeavesTheFirstAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, kubeconfig.Options{}, file(server, "token: one"))
		assert.ErrorContains(t, r.source.Run(t.Context(), lifecycle.Sink[kubeconfig.Cluster]{}), "twice")
		_, err := r.source.Config(r.scope)
		assert.NoError(t, err)
	})
}

func TestStatusNamesSecretsThatHoldTheSameKubeconfig(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, kubeconfig.Options{}, blockStyle)
		duplicate := secret(blockStyle)
		duplicate.Name = "copy"
		r.hub.Put(duplicate)
		r.expect("start s3cret", "start s3cret")
		assert.ErrorContains(t, r.lc.Health().SourceErr, "same kubeconfig, such as fleet/east and fleet/copy")
		r.update(secret(file(server, "token: other")))
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}
