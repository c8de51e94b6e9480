package offboard

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/revision"
)

// Everything in this file is stored in the cluster. A reader ignores the entries that it
// does not know, and drops them when it writes, so each added entry must be safe to lose.
// Any other change needs a new format number, and must still read this one.
const (
	format              = "1"
	labelGroup          = "tenure.github.io/tenure-record"
	annotationConfirmed = "tenure.github.io/tenure-confirmed"
)

// stateNames are in the order of claims.State.
func stateNames() []string { return []string{"serving", "draining", "departed"} }

func reasonOf(contents claims.Contents) Reason {
	switch {
	case contents.Replaced:
		return Replaced
	case contents.Gone:
		return Deleted
	}
	return Deselected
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

// encode returns the record to write in place of the one with the metadata old, which is
// nil for a new record. It leaves others' labels and annotations alone.
//
// The record's own UID shows later whether it has been restored, and the issuer is of use
// only with that. The server has yet to choose a new record's UID, so that gets neither.
func encode[K comparable](old *metav1.ObjectMeta, group string, key K, contents claims.Contents) (*corev1.ConfigMap, error) {
	if err := checkEncodes(key); err != nil {
		return nil, err
	}
	text, err := json.Marshal(key)
	data := map[string]string{"format": format, "key": string(text), "version": contents.Identity.ID, "state": stateNames()[contents.State]}
	switch contents.State {
	case claims.Draining:
		data["since"] = contents.Since.UTC().Format(time.RFC3339Nano)
	case claims.Departed:
		data["reason"] = string(reasonOf(contents))
	}
	if contents.Unserved != "" {
		data["unserved"] = contents.Unserved
	}
	if seen := contents.Seen; seen.Revision != 0 {
		data["seenRevision"] = strconv.FormatUint(seen.Revision, 10)
		data["seenAt"] = seen.At.UTC().Format(time.RFC3339)
	}
	for entry, isSet := range map[string]bool{
		"drainTimedOut": contents.DrainTimedOut, "drainSkipped": contents.DrainSkipped,
		"neverServed": contents.NeverServed, "predatesRecords": contents.Predates, "lost": contents.Lost,
	} {
		if isSet {
			data[entry] = "true"
		}
	}

	object := &corev1.ConfigMap{Data: data}
	if old != nil {
		old.DeepCopyInto(&object.ObjectMeta)
		data["uid"] = string(old.UID)
		if issuer := contents.Identity.Issuer.String(); issuer != "" {
			data["issuer"] = issuer
		}
	}
	object.Name = recordName(group, key)
	metav1.SetMetaDataLabel(&object.ObjectMeta, labelGroup, group)
	if contents.State == claims.Serving { // a confirmation is for one departure
		delete(object.Annotations, annotationConfirmed)
	}
	return object, err
}

// decode fails for a record that must be left alone.
func decode[K comparable](from *corev1.ConfigMap, group string) (key K, r claims.Record, err error) {
	data := from.Data
	version, hasVersion := data["version"]
	uid, hasUID := data["uid"]
	state := slices.Index(stateNames(), data["state"])
	switch {
	case data["format"] != format:
		err = fmt.Errorf("it has format %.20q, and this program knows only %q", data["format"], format)
	case json.Unmarshal([]byte(data["key"]), &key) != nil || recordName(group, key) != from.Name:
		err = errors.New("its key does not match its name")
	case !hasVersion:
		err = errors.New("it has no version")
	case state < 0:
		err = fmt.Errorf("it has the unknown state %.20q", data["state"])
	default:
		r.Contents, err = decodeProgress(from, claims.State(state)) //nolint:gosec // an index of three names
	}
	if err != nil {
		return key, r, fmt.Errorf("left alone, because %w", err)
	}
	r.Identity.ID = version
	r.Seen = decodeSighting(data)
	r.Unserved = data["unserved"]
	if hasUID {
		r.Identity.Issuer = claims.IssuerNamed(data["issuer"])
	}
	r.Restored = hasUID && uid != string(from.UID)
	r.Outdated = !hasUID || from.Labels[labelGroup] != group
	r.Confirmed = from.Annotations[annotationConfirmed] == "true"
	return key, r, nil
}

// decodeSighting takes entries that cannot be read for missing, so they are written again.
func decodeSighting(data map[string]string) revision.Sighting {
	seen := revision.Of(data["seenRevision"])
	at, err := time.Parse(time.RFC3339, data["seenAt"])
	if seen == 0 || err != nil {
		return revision.Sighting{}
	}
	return revision.Sighting{Revision: seen, At: at}
}

// decodeProgress reads the entries that belong to a state.
func decodeProgress(from *corev1.ConfigMap, state claims.State) (c claims.Contents, err error) {
	data := from.Data
	c.State = state
	switch reason := Reason(data["reason"]); {
	case state == claims.Serving:
		c.NeverServed, c.Lost = data["neverServed"] == "true", data["lost"] == "true"
		c.Predates = data["predatesRecords"] == "true"
	case state == claims.Draining:
		c.Since, err = time.Parse(time.RFC3339Nano, data["since"])
		if err != nil {
			return c, errors.New("it does not say since when it drains")
		}
	case !slices.Contains([]Reason{Deselected, Deleted, Replaced}, reason):
		return c, fmt.Errorf("it has the unknown reason %.20q", reason)
	case from.DeletionTimestamp != nil:
		return c, errors.New("it has been deleted, but a finalizer keeps it")
	default:
		c.Gone, c.Replaced = reason != Deselected, reason == Replaced
		c.DrainTimedOut, c.DrainSkipped = data["drainTimedOut"] == "true", data["drainSkipped"] == "true"
	}
	return c, nil
}
