package events_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"k8s.io/client-go/tools/record"

	"github.com/tenure/tenure/adapters/events"
	"github.com/tenure/tenure/lifecycle"
)

// A tenant gets an Event when it is served, and a Warning when its start fails.
func Example() {
	lc := lifecycle.New[string](lifecycle.Options{})
	err := lc.Register("app", lifecycle.Funcs[string]{Add: func(_ context.Context, namespace string) error {
		if namespace == "red" {
			return errors.New("pods is forbidden")
		}
		return nil
	}})
	if err != nil {
		log.Fatal(err)
	}

	// A program gets its recorder from record.NewBroadcaster.
	recorder := record.NewFakeRecorder(10)
	events.Record(lc, recorder, events.Namespace)

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { _ = lc.Run(ctx, nil) })

	for _, namespace := range []string{"blue", "red"} {
		_ = lc.Add(ctx, namespace)
		fmt.Println(<-recorder.Events)
	}
	// Output:
	// Normal Served The tenant blue is served
	// Warning Failed The tenant red is not served: subscriber app: pods is forbidden
}
