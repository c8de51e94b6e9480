package kit_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// A mailer is an adapter with a queue of letters for each tenant.
type mailer struct {
	*kit.Driver[string]
	outboxes kit.Values[string, *kit.Queue[string, int]]
}

func (m *mailer) Bind(l *lifecycle.Lifecycle[string]) {
	m.Driver.Bind(l)
	m.outboxes.Bind(l)
}

func (m *mailer) Start(_ context.Context, scope *lifecycle.Scope[string]) error {
	m.outboxes.Put(scope, kit.NewQueue(scope, "letter", 1, func(_ context.Context, letter int) error {
		fmt.Println("sent letter", letter, "for", scope.Key())
		return nil // an error would show in status, and be retried
	}))
	return nil
}

func (m *mailer) send(ctx context.Context, tenant string, letter int) error {
	outbox, err := m.outboxes.Find(tenant)
	if err != nil {
		return err
	}
	outbox.Add(letter)
	return outbox.WaitTried(ctx)
}

// An adapter that embeds a Driver can be registered on a Lifecycle, or be used alone, as here.
func Example() {
	ctx := context.Background()
	m := &mailer{}
	m.Driver = kit.NewDriver[string]("mailer", m, lifecycle.Options{})
	defer m.Close()

	fmt.Println(m.Add(ctx, "blue"))
	fmt.Println(m.send(ctx, "blue", 1))
	fmt.Println(m.Remove(ctx, "blue"))
	fmt.Println(m.send(ctx, "blue", 2))
	// Output:
	// <nil>
	// sent letter 1 for blue
	// <nil>
	// <nil>
	// key blue: not watched
}

// A Queue lives in a scope, and retries an item that fails.
func ExampleQueue() {
	attempts := 0
	sent := make(chan struct{})
	send := func(_ context.Context, letter string) error {
		attempts++
		fmt.Println("attempt", attempts, "at the", letter)
		if attempts == 1 {
			// The key is Degraded until a retry succeeds.
			return errors.New("the mailbox is full")
		}
		close(sent)
		return nil
	}
	start := func(_ context.Context, scope *lifecycle.Scope[string]) error {
		queue := kit.NewQueue(scope, "letter", 1, send)
		queue.Add("invoice")
		return nil
	}
	lc := lifecycle.New[string](lifecycle.Options{})
	if err := lc.Register("mailer", lifecycle.StartFunc[string](start)); err != nil {
		panic(err)
	}

	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, nil) }()

	if err := lc.Add(ctx, "blue"); err != nil {
		panic(err)
	}
	<-sent
	shutDown()
	<-ran
	// Output:
	// attempt 1 at the invoice
	// attempt 2 at the invoice
}

// Values lets code outside the subscriber, such as an HTTP handler, find a key's state for as long as
// the key runs.
func ExampleValues() {
	var databases kit.Values[string, string]
	start := func(_ context.Context, scope *lifecycle.Scope[string]) error {
		databases.Put(scope, "db-"+scope.Key())
		return nil
	}
	lc := lifecycle.New[string](lifecycle.Options{})
	if err := lc.Register("databases", lifecycle.StartFunc[string](start)); err != nil {
		panic(err)
	}

	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, nil) }()

	if err := lc.Add(ctx, "blue"); err != nil {
		panic(err)
	}
	fmt.Println(databases.Get("blue"))

	if err := lc.Remove(ctx, "blue"); err != nil {
		panic(err)
	}
	_, err := databases.Find("blue")
	fmt.Println(err)
	shutDown()
	<-ran
	// Output:
	// db-blue true
	// key blue: not watched
}
