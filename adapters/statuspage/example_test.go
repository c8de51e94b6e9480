package statuspage_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"

	"github.com/tenure/tenure/adapters/statuspage"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// One tenant that fails shows in the status, and leaves the program ready.
func Example() {
	lc := lifecycle.New[string](lifecycle.Options{})
	err := lc.Register("app", lifecycle.Funcs[string]{Add: func(_ context.Context, namespace string) error {
		if namespace == "red" {
			return lifecycle.Permanent(errors.New("pods is forbidden"))
		}
		return nil
	}})
	if err != nil {
		log.Fatal(err)
	}

	// A program serves these on a private port.
	admin := http.NewServeMux()
	admin.Handle("/healthz", statuspage.Health(lc))
	admin.Handle("/readyz", statuspage.Ready(lc))
	admin.Handle("/status", statuspage.Status(lc, statuspage.Options{}))
	get := func(path string) *httptest.ResponseRecorder {
		answer := httptest.NewRecorder()
		admin.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, path, nil))
		return answer
	}
	fmt.Print("before Run: ", get("/readyz").Body)

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { _ = lc.Run(ctx, resolver.Static("blue", "red")) })
	if err := lc.WaitReady(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Print("after the first attempts: ", get("/readyz").Body)

	var status struct {
		Keys []struct{ Key, Error string }
	}
	if err := json.NewDecoder(get("/status?key=red").Body).Decode(&status); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%+v\n", status.Keys)
	// Output:
	// before Run: not started
	// after the first attempts: ok
	// [{Key:red Error:subscriber app: pods is forbidden}]
}
