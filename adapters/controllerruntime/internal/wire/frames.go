package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
)

const (
	// largestEvent is client-go's limit too. It is far more than a server stores in an object.
	largestEvent = 16 << 20
	// smallEvent is the size of the largest event whose buffer is kept for the next.
	smallEvent = 2 << 10
)

// frames cuts a body into events.
type frames interface {
	// next blocks until a whole event has come.
	next() (metav1.WatchEvent, error)
}

// protobufFrames needs no buffer while it waits, because each event begins with its length.
type protobufFrames struct{ body io.Reader }

func (f protobufFrames) next() (event metav1.WatchEvent, err error) {
	var header [4]byte
	if _, err := io.ReadFull(f.body, header[:]); err != nil {
		return event, err
	}
	length := binary.BigEndian.Uint32(header[:])
	if length > largestEvent {
		return event, streaming.ErrObjectTooLarge
	}
	frame := make([]byte, length)
	if _, err := io.ReadFull(f.body, frame); err != nil {
		return event, err
	}
	err = event.Unmarshal(frame)
	return event, err
}

// jsonFrames replaces its decoder after each large event, because that never shrinks its buffer.
type jsonFrames struct {
	unread  io.LimitedReader
	decoder *json.Decoder
}

func newJSONFrames(body io.Reader) *jsonFrames {
	f := &jsonFrames{unread: io.LimitedReader{R: body}}
	f.decoder = json.NewDecoder(&f.unread)
	return f
}

func (f *jsonFrames) next() (event metav1.WatchEvent, err error) {
	f.unread.N = largestEvent
	began := f.decoder.InputOffset()
	err = f.decoder.Decode(&event)
	switch {
	case err != nil && f.unread.N == 0:
		return event, streaming.ErrObjectTooLarge
	case err != nil || f.decoder.InputOffset()-began <= smallEvent:
		return event, err
	}
	ahead, err := io.ReadAll(f.decoder.Buffered())
	f.unread.R = io.MultiReader(bytes.NewReader(ahead), f.unread.R)
	f.decoder = json.NewDecoder(&f.unread)
	return event, err
}
