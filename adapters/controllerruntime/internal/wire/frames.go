package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
)

// largestEvent is client-go's limit too. It is far more than a server stores in an object.
const largestEvent = 16 << 20

// frames cuts a body into events.
type frames interface {
	// next blocks until a whole event has come.
	next() (metav1.WatchEvent, error)
	// isAhead reports whether a part of a later event has already been read from the body.
	isAhead() bool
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

func (protobufFrames) isAhead() bool { return false }

// jsonFrames has a new decoder for each event, because one never shrinks its buffer.
type jsonFrames struct {
	body  io.Reader
	ahead []byte // what has been read of the next events
}

func (f *jsonFrames) next() (event metav1.WatchEvent, err error) {
	unread := &io.LimitedReader{R: io.MultiReader(bytes.NewReader(f.ahead), f.body), N: largestEvent}
	decoder := json.NewDecoder(unread)
	if err := decoder.Decode(&event); err != nil {
		if unread.N == 0 {
			return event, streaming.ErrObjectTooLarge
		}
		return event, err
	}
	if end := decoder.InputOffset(); end <= int64(len(f.ahead)) {
		f.ahead = f.ahead[end:]
	} else {
		f.ahead, err = io.ReadAll(decoder.Buffered())
	}
	// TrimLeft returns nil if nothing is left, which frees the buffer.
	f.ahead = bytes.TrimLeft(f.ahead, " \t\r\n")
	return event, err
}

func (f *jsonFrames) isAhead() bool { return len(f.ahead) > 0 }
