package kit_test

import (
	"context"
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

func Example() {
	ctx, m := context.Background(), &mailer{}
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
