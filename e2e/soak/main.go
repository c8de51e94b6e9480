// Soak flips namespace labels under the Fission router on a real API server, while
// the server restarts and rights come and go. It fails unless the routes end up as
// the cluster says, an untouched tenant lost no request, and nothing leaked.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/internal/backoff"
)

const (
	limit = 15 * time.Minute
	// Retries are up to 30 s apart, and an idle connection closes after 90 s.
	patience = 150 * time.Second
)

type plan struct {
	namespaces, flips, restarts int
	pause                       time.Duration
	seed                        uint64
}

func main() {
	var p plan
	flags := flag.NewFlagSet("soak", flag.ExitOnError)
	flags.IntVar(&p.namespaces, "namespaces", 200, "how many namespaces take part")
	flags.IntVar(&p.flips, "flips", 10_000, "how often a label is set or removed")
	flags.IntVar(&p.restarts, "restarts", 4, "how often the API server restarts")
	flags.DurationVar(&p.pause, "pause", 20*time.Millisecond, "the time between flips")
	flags.Uint64Var(&p.seed, "seed", 1, "chooses the namespaces")
	_ = flags.Parse(os.Args[1:]) // exits on an error

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithTimeout(ctx, limit)
	err := soak(ctx, p)
	cancel()
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func soak(ctx context.Context, p plan) (err error) {
	if p.namespaces < 1 || p.restarts < 0 || p.flips <= p.restarts {
		return errors.New("-namespaces must be above zero, and -flips above -restarts")
	}
	cluster, err := testcluster.Start()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	truth, err := newTruth(ctx, cluster, p)
	if err != nil {
		return err
	}
	program, err := startProgram(ctx, truth.account.Config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, program.stop()) }()
	agree := func() error { return await(ctx, func() error { return truth.compare(program) }) }

	// One full round first, so that the baseline holds what is made only once.
	if err := errors.Join(truth.labelAll(ctx, true), agree(), truth.labelAll(ctx, false), agree()); err != nil {
		return err
	}
	program.closeIdleConnections()
	backoff.Sleep(ctx, time.Second)
	before := program.footprint()
	fmt.Printf("at the start: %v\n", before)

	stopAsking := program.keepAsking(truth.steady.route())
	err = errors.Join(truth.churn(ctx, p), agree())
	if err == nil {
		fmt.Printf("the routes equal the cluster's truth, after %d starts and %d failures\n", program.starts.Load(), program.failures.Load())
		err = errors.Join(truth.labelAll(ctx, false), agree())
	}
	asked, lost := stopAsking()
	fmt.Printf("the untouched tenant lost %d of %d requests\n", lost, asked)
	if err != nil || lost > 0 || asked == 0 {
		return errors.Join(err, errors.New("tenants were not served as they should be"))
	}

	var after footprint
	err = await(ctx, func() error {
		after = program.footprint()
		return after.exceeds(before)
	})
	fmt.Printf("at the end:   %v\n", after)
	return err
}

func await(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		if err := check(); err == nil || !backoff.Sleep(ctx, 500*time.Millisecond) {
			return err
		}
	}
}
