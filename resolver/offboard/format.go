package offboard

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Everything in this file is stored in the cluster. A change needs a new format number,
// and must still read this one.
const (
	format     = "1"
	labelGroup = "tenure.github.io/tenure-record"
)

type state string

const (
	serving  state = "serving"
	draining state = "draining"
	departed state = "departed" // it has been told to stop, and Departed is due
)

// A record is never changed once it is shared.
type record struct {
	version  string
	state    state
	since    time.Time // when it began to drain
	reason   Reason    // that it departed for
	timedOut bool
}

func (r *record) equal(other *record) bool {
	return r.version == other.version && r.state == other.state && r.reason == other.reason && r.timedOut == other.timedOut
}

func recordName[K comparable](group string, key K) string {
	text, err := json.Marshal(key)
	if err != nil || checkEncodes(key) != nil { // it is never written, but must differ from others
		text = fmt.Appendf(nil, "%#v", key)
	}
	sum := sha256.Sum256(text)
	return fmt.Sprintf("%s-key-%x", group, sum[:16])
}

func checkEncodes[K comparable](key K) error {
	var decoded K
	text, err := json.Marshal(key)
	if err != nil || json.Unmarshal(text, &decoded) != nil || decoded != key {
		return fmt.Errorf("a key of type %T does not survive encoding/json, and so cannot be recorded", key)
	}
	return nil
}

// encode leaves others' labels and annotations alone.
func encode[K comparable](into *corev1.ConfigMap, group string, key K, r *record) error {
	if err := checkEncodes(key); err != nil {
		return err
	}
	text, err := json.Marshal(key)
	into.Name = recordName(group, key)
	metav1.SetMetaDataLabel(&into.ObjectMeta, labelGroup, group)
	into.Data = map[string]string{"format": format, "key": string(text), "version": r.version, "state": string(r.state)}
	switch r.state {
	case draining:
		into.Data["since"] = r.since.UTC().Format(time.RFC3339Nano)
	case departed:
		into.Data["reason"] = string(r.reason)
	}
	if r.timedOut {
		into.Data["drainTimedOut"] = "true"
	}
	return err
}

func decode[K comparable](from *corev1.ConfigMap, group string) (key K, r *record, err error) {
	data := from.Data
	r = &record{version: data["version"], state: state(data["state"]), reason: Reason(data["reason"]), timedOut: data["drainTimedOut"] == "true"}
	_, hasVersion := data["version"]
	switch {
	case data["format"] != format:
		err = fmt.Errorf("it has format %.20q, and this program knows only %q", data["format"], format)
	case json.Unmarshal([]byte(data["key"]), &key) != nil || recordName(group, key) != from.Name:
		err = errors.New("its key does not match its name")
	case !hasVersion:
		err = errors.New("it has no version")
	case r.state == draining:
		if r.since, err = time.Parse(time.RFC3339Nano, data["since"]); err != nil {
			err = errors.New("it does not say since when it drains")
		}
	case r.state == departed && !slices.Contains([]Reason{Deselected, Deleted, Replaced}, r.reason):
		err = fmt.Errorf("it has the unknown reason %.20q", r.reason)
	case r.state != departed && r.state != serving:
		err = fmt.Errorf("it has the unknown state %.20q", r.state)
	}
	if err != nil {
		return key, nil, fmt.Errorf("left alone, because %w", err)
	}
	return key, r, nil
}
