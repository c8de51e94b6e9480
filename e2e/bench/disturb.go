package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/e2e/internal/testcluster"
)

// A disturbance is what the referee does to the cluster while a contender runs.
type disturbance int

const (
	undisturbed disturbance = iota
	// writer has another client write throughout the contender's start.
	writer
	// restart restarts the API server once the contender is ready.
	restart
	// slowDials has the contender use HTTP/1.1, on which each watch needs a connection, and
	// makes each dial take slowDial. It starts at most slowNamespaces.
	slowDials
)

const slowDial, slowNamespaces = 150 * time.Millisecond, 200

const writesPerSecond = 50

// The writer renews Leases, as kubelets do. No contender watches them, so no
// event tells the server's cache of a watched kind that it is up to date.
func createLeases(ctx context.Context, cluster *testcluster.Cluster) error {
	for _, name := range names("lease", writesPerSecond) {
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}
		if _, err := cluster.Client.CoordinationV1().Leases(metav1.NamespaceDefault).Create(ctx, lease, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return nil
}

// startWriter writes until stop is called, which returns the rate that it achieved.
// A write does not wait for the one before, so a slow server does not lower the rate.
func startWriter(ctx context.Context, cluster *testcluster.Cluster) (stop func() (perSecond float64, err error)) {
	var (
		group   errgroup.Group
		written atomic.Int64
	)
	began, stopped, leases := time.Now(), make(chan struct{}), names("lease", writesPerSecond)
	group.Go(func() error {
		for i := 0; ; i++ {
			select {
			case <-stopped:
				return nil
			case <-time.After(time.Until(began.Add(time.Duration(i) * time.Second / writesPerSecond))):
			}
			group.Go(func() error {
				defer written.Add(1)
				patch := fmt.Appendf(nil, `{"spec":{"renewTime":%q}}`, time.Now().UTC().Format(metav1.RFC3339Micro))
				_, err := cluster.Client.CoordinationV1().Leases(metav1.NamespaceDefault).Patch(ctx, leases[i%len(leases)], types.MergePatchType, patch, metav1.PatchOptions{})
				return err
			})
		}
	})
	return func() (float64, error) {
		perSecond := float64(written.Load()) / time.Since(began).Seconds()
		close(stopped)
		return perSecond, group.Wait()
	}
}

// measureRestart asks the referee for a restart by printing r. The referee
// closes standard input when the server is back.
func (a *arena) measureRestart(ctx context.Context, r result) error {
	watches := a.watches.Load()
	a.dials.Store(0)
	if err := json.NewEncoder(os.Stdout).Encode(r); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		return err
	}
	for began := time.Now(); time.Since(began) < 10*time.Minute; {
		if err := errors.Join(a.settle(ctx), ctx.Err()); err != nil {
			return err
		}
		if a.watches.Load() >= watches {
			r[redials] = float64(a.dials.Load())
			return nil
		}
	}
	return fmt.Errorf("%d of %d watches are open ten minutes after the restart", a.watches.Load(), watches)
}

// countWatches keeps a.watches up to date. Only the restart uses it, so that it adds to no figure for memory.
func (a *arena) countWatches(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err == nil && resp.StatusCode == http.StatusOK && req.URL.Query().Has("watch") {
			a.watches.Add(1)
			resp.Body = countedBody{resp.Body, sync.OnceFunc(func() { a.watches.Add(-1) })}
		}
		return resp, err
	})
}

type countedBody struct {
	io.ReadCloser
	closed func()
}

func (b countedBody) Close() error {
	b.closed()
	return b.ReadCloser.Close()
}
