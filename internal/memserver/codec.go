package memserver

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/watch"
)

// A codec writes answers in one content type. It ignores errors, because the client may have left.
type codec interface {
	contentType() string
	writeObject(out io.Writer, obj runtime.Object)
	writeEvent(out io.Writer, eventType watch.EventType, obj runtime.Object)
}

// codecFor picks protobuf if the client prefers it, as a real server does. Typed clients do, and under the
// race detector they decode it several times faster than JSON.
func codecFor(req *http.Request) codec {
	if strings.HasPrefix(req.Header.Get("Accept"), runtime.ContentTypeProtobuf) {
		return protobufCodec{objects: protobuf.NewSerializer(nil, nil)}
	}
	return jsonCodec{}
}

type jsonCodec struct{}

func (jsonCodec) contentType() string { return runtime.ContentTypeJSON }

func (jsonCodec) writeObject(out io.Writer, obj runtime.Object) { _ = json.NewEncoder(out).Encode(obj) }

func (jsonCodec) writeEvent(out io.Writer, eventType watch.EventType, obj runtime.Object) {
	type event struct {
		Type   watch.EventType `json:"type"`
		Object runtime.Object  `json:"object"`
	}
	_ = json.NewEncoder(out).Encode(event{Type: eventType, Object: obj})
}

type protobufCodec struct{ objects runtime.Encoder }

func (protobufCodec) contentType() string { return runtime.ContentTypeProtobuf }

func (c protobufCodec) writeObject(out io.Writer, obj runtime.Object) { _ = c.objects.Encode(obj, out) }

func (c protobufCodec) writeEvent(out io.Writer, eventType watch.EventType, obj runtime.Object) {
	var encoded bytes.Buffer
	c.writeObject(&encoded, obj)
	event := metav1.WatchEvent{Type: string(eventType), Object: runtime.RawExtension{Raw: encoded.Bytes()}}
	frame, _ := event.Marshal()
	_, _ = protobuf.LengthDelimitedFramer.NewFrameWriter(out).Write(frame)
}
