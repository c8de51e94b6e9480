package tenure_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func run(ctx context.Context, kube kubernetes.Interface, out io.Writer) error {
	set := informerset.New(informerset.Options[string]{})
	pods, err := informerset.Watch(set, "pods",
		informerset.Reflector(kube.CoreV1().Pods, informerset.FeedOptions[*corev1.Pod]{}))
	if err != nil {
		return err
	}
	pods.Handle(func(_ context.Context, e informerset.Event[string, *corev1.Pod]) {
		fmt.Fprintln(out, e.Type, e.Key, e.Object.Name) // a controller would add to its work queue
	})
	lc := lifecycle.New[string](lifecycle.Options{Logger: slog.Default()})
	if err := lc.Register("pods", set); err != nil {
		return err
	}
	return lc.Run(ctx, resolver.Namespaces(kube.CoreV1().Namespaces(), "example.com/managed=true"))
}

func Example() {
	blue := metav1.ObjectMeta{Name: "blue", Labels: map[string]string{"example.com/managed": "true"}}
	web := metav1.ObjectMeta{Namespace: "blue", Name: "web"}
	kube := fake.NewClientset(&corev1.Namespace{ObjectMeta: blue}, &corev1.Pod{ObjectMeta: web})
	// The fake may lose a write between a list and its watch, so the edits wait for both watches.
	watching := make(chan struct{}, 2)
	kube.PrependWatchReactor("*", func(action clienttesting.Action) (bool, watch.Interface, error) {
		w, err := kube.Tracker().Watch(action.GetResource(), action.GetNamespace())
		watching <- struct{}{}
		return true, w, err
	})

	ctx, shutDown := context.WithCancel(context.Background())
	printed, out := io.Pipe()
	var program errgroup.Group
	program.Go(func() error { return out.CloseWithError(run(ctx, kube, out)) })
	lines := bufio.NewScanner(printed)
	printNext := func(_ any, err error) {
		if err != nil || !lines.Scan() {
			log.Fatal(err, lines.Err())
		}
		fmt.Println(lines.Text())
	}

	printNext(nil, nil)
	<-watching
	<-watching
	web.Annotations, blue.Labels = map[string]string{"edited": "true"}, nil
	printNext(kube.CoreV1().Pods("blue").Update(ctx, &corev1.Pod{ObjectMeta: web}, metav1.UpdateOptions{}))
	printNext(kube.CoreV1().Namespaces().Update(ctx, &corev1.Namespace{ObjectMeta: blue}, metav1.UpdateOptions{}))
	shutDown()
	_ = program.Wait() // closing a pipe cannot fail
	// Output:
	// Added blue web
	// Updated blue web
	// LeftScope blue web
}
