// Bench measures tenure beside what its users would pick instead, on a real API
// server. Each workload has a server of its own, and each contender runs in a
// process of its own, in turns.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// settings hold the flags. A contender's process is given the same ones as the referee.
type settings struct {
	workload, only        string
	rounds                int
	namespaces, newcomers int
	realNamespaces, pods  int
	qps                   float64
	heapProfile           string
}

func main() {
	var s settings
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.StringVar(&s.workload, "workload", "", "run only the workload of this `name`, real or empty")
	flags.StringVar(&s.only, "only", "", "run the contenders that match this `regexp`")
	flags.IntVar(&s.rounds, "rounds", 3, "how often each contender runs")
	flags.IntVar(&s.realNamespaces, "real-namespaces", 300, "how many namespaces the real workload has")
	flags.IntVar(&s.pods, "real-pods", 20, "how many Pods each of the real workload's namespaces has")
	flags.IntVar(&s.namespaces, "namespaces", 1000, "how many namespaces the empty workload wants at the start")
	flags.IntVar(&s.newcomers, "newcomers", 100, "how many more the empty workload adds, one at a time")
	flags.Float64Var(&s.qps, "qps", -1, "the client's rate limit, with twice that as its burst; negative for none")
	flags.StringVar(&s.heapProfile, "heapprofile", "", "write heap profiles to this `prefix` plus workload-contender")
	child := flags.String("contender", "", "internal: be this contender")
	kubeconfig := flags.String("kubeconfig", "", "internal: the contender's cluster")
	_ = flags.Parse(os.Args[1:]) // exits on an error

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if *child != "" {
		err = compete(ctx, s, *child, *kubeconfig)
	} else {
		err = referee(ctx, s)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}
