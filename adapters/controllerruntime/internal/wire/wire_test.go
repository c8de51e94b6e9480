package wire_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	goruntime "runtime"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	restwatch "k8s.io/client-go/rest/watch"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type reader interface {
	watch.Interface
	Await()
	Next() (watch.Event, bool)
}

// A server answers each request with the body that it makes.
type server struct {
	contentType string
	body        func() io.ReadCloser
}

func (s server) RoundTrip(*http.Request) (*http.Response, error) {
	header := http.Header{"Content-Type": {s.contentType}}
	return &http.Response{StatusCode: http.StatusOK, Header: header, Body: s.body()}, nil
}

func (s server) watch(t *testing.T) (watch.Interface, error) {
	config := &rest.Config{Host: "stub.invalid"}
	config.NegotiatedSerializer = scheme.Codecs.WithoutConversion()
	resource := corev1.SchemeGroupVersion.WithResource("configmaps")
	c, err := wire.NewClient(config, &http.Client{Transport: s}, resource, s.contentType)
	must(t, err)
	return c.Watch(t.Context(), "a", metav1.ListOptions{})
}

func (s server) open(t *testing.T) reader {
	w, err := s.watch(t)
	must(t, err)
	t.Cleanup(w.Stop)
	return w.(reader)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func inEachFormat(t *testing.T, test func(t *testing.T, contentType string)) {
	for _, contentType := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		t.Run(contentType, func(t *testing.T) { test(t, contentType) })
	}
}

// encode writes events with the server's own encoders.
func encode(t *testing.T, contentType string, events ...watch.Event) []byte {
	info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), contentType)
	var body bytes.Buffer
	frames := streaming.NewEncoder(info.StreamSerializer.NewFrameWriter(&body), info.StreamSerializer.Serializer)
	encoder := restwatch.NewEncoder(frames, scheme.Codecs.EncoderForVersion(info.Serializer, corev1.SchemeGroupVersion))
	for _, event := range events {
		must(t, encoder.Encode(&event))
	}
	return body.Bytes()
}

func sized(size int) watch.Event {
	obj := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(size)},
		Data:       map[string]string{"a": strings.Repeat("x", size)},
	}
	return watch.Event{Type: watch.Modified, Object: obj}
}

func readAll(w reader) (events []watch.Event) {
	for {
		w.Await()
		event, isOpen := w.Next()
		if !isOpen {
			return events
		}
		events = append(events, event)
	}
}

func drain(w watch.Interface) (events []watch.Event) {
	defer w.Stop()
	for event := range w.ResultChan() {
		events = append(events, event)
	}
	return events
}

func TestEventsEqualThoseOfClientGoHoweverTheBytesArrive(t *testing.T) {
	inEachFormat(t, func(t *testing.T, contentType string) {
		gone := watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("too old").ErrStatus}
		whole := encode(t, contentType, sized(0), sized(70_000), sized(1), sized(2), sized(3000), sized(3), gone)
		for name, arrive := range map[string]func(io.Reader) io.Reader{
			"at once":           func(r io.Reader) io.Reader { return r },
			"byte by byte":      iotest.OneByteReader,
			"with the end":      iotest.DataErrReader,
			"cut in the middle": func(r io.Reader) io.Reader { return io.LimitReader(r, 72_000) },
		} {
			s := server{contentType, func() io.ReadCloser { return io.NopCloser(arrive(bytes.NewReader(whole))) }}
			clientset := kubernetes.NewForConfigOrDie(&rest.Config{Host: "stub.invalid", Transport: s})
			stock, err := clientset.CoreV1().ConfigMaps("a").Watch(t.Context(), metav1.ListOptions{})
			must(t, err)
			want := drain(stock)
			if len(want) < 4 {
				t.Fatalf("%s: client-go has read %d events", name, len(want))
			}
			if diff := cmp.Diff(want, readAll(s.open(t))) + cmp.Diff(want, drain(s.open(t))); diff != "" {
				t.Errorf("%s (-want +got):\n%s", name, diff)
			}
		}
	})
}

func TestABrokenStreamEndsWithOneError(t *testing.T) {
	inEachFormat(t, func(t *testing.T, contentType string) {
		odd := watch.Event{Type: "ODD", Object: &corev1.ConfigMap{}}
		for cause, body := range map[string]io.Reader{
			"stream error: reset": iotest.ErrReader(errors.New("stream error: reset")),
			"maximum allowed":     bytes.NewReader(encode(t, contentType, sized(17<<20))),
			"ODD":                 bytes.NewReader(encode(t, contentType, odd)),
		} {
			events := readAll(server{contentType, func() io.ReadCloser { return io.NopCloser(body) }}.open(t))
			if len(events) != 1 {
				t.Fatalf("%s: got %d events", cause, len(events))
			}
			err := apierrors.FromObject(events[0].Object)
			if !apierrors.HasStatusCause(err, "ClientWatchDecoding") || !strings.Contains(err.Error(), cause) {
				t.Errorf("%s: got %v", cause, err)
			}
		}
	})
}

func TestAWatchWithoutAContentTypeIsJSON(t *testing.T) {
	body := encode(t, runtime.ContentTypeJSON, sized(1))
	events := readAll(server{"", func() io.ReadCloser { return io.NopCloser(bytes.NewReader(body)) }}.open(t))
	if diff := cmp.Diff([]watch.Event{sized(1)}, events); diff != "" {
		t.Errorf("events (-want +got):\n%s", diff)
	}
}

func TestALoginPageIsRefusedByItsType(t *testing.T) {
	_, err := server{"text/html", func() io.ReadCloser { return http.NoBody }}.watch(t)
	if err == nil || !strings.Contains(err.Error(), "text/html") {
		t.Errorf("got %v", err)
	}
}

func liveHeap() int {
	var stats goruntime.MemStats
	goruntime.GC()
	goruntime.GC()
	goruntime.ReadMemStats(&stats)
	return int(stats.HeapAlloc) //nolint:gosec // it fits
}

func TestAnIdleWatchKeepsNoBufferOfALargeEvent(t *testing.T) {
	inEachFormat(t, func(t *testing.T, contentType string) {
		synctest.Test(t, func(t *testing.T) {
			const watches = 20
			large := encode(t, contentType, sized(488<<10), sized(1))
			s := server{contentType, func() io.ReadCloser {
				idle, _ := io.Pipe()
				return struct {
					io.Reader
					io.Closer
				}{io.MultiReader(bytes.NewReader(large), idle), idle}
			}}
			before := liveHeap()
			for range watches {
				w := s.open(t)
				go func() {
					isOpen := true
					for isOpen {
						w.Await()
						_, isOpen = w.Next()
					}
				}()
			}
			synctest.Wait()
			if each := (liveHeap() - before) / watches; each > 16<<10 {
				t.Errorf("each watch keeps %d bytes", each)
			}
			goruntime.KeepAlive(large)
		})
	})
}
