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

// stateNames returns the values of the entry "state", in the order of claims.State.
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

// recordName returns the name of key's ConfigMap.
func recordName[K comparable](group string, key K) string {
	text, err := json.Marshal(key)
	if err != nil || checkEncodes(key) != nil {
		// Such a key's record is never written, but its name must still differ from the others'.
		text = fmt.Appendf(nil, "%#v", key)
	}
	sum := sha256.Sum256(text)
	return fmt.Sprintf("%s-key-%x", group, sum[:16])
}

// checkEncodes returns an error unless key is the same after a round trip through JSON.
func checkEncodes[K comparable](key K) error {
	var decoded K
	text, err := json.Marshal(key)
	if err == nil {
		err = json.Unmarshal(text, &decoded)
	}
	if err != nil || decoded != key {
		return fmt.Errorf("a key of type %T does not survive encoding/json, and so cannot be recorded", key)
	}
	return nil
}

// encode returns the record to write in place of the one with the metadata old, which is
// nil for a new record. It leaves others' labels and annotations alone.
//
// The record's own UID shows later whether it has been restored, and the issuer is of use
// only with that. The server has yet to choose a new record's UID, so that gets neither.
func encode[K comparable](
	old *metav1.ObjectMeta, group string, key K, contents claims.Contents,
) (*corev1.ConfigMap, error) {
	if err := checkEncodes(key); err != nil {
		return nil, err
	}
	text, err := json.Marshal(key)
	if err != nil {
		return nil, err
	}
	data := map[string]string{
		"format":  format,
		"key":     string(text),
		"version": contents.Identity.ID,
		"state":   stateNames()[contents.State],
	}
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
	flags := map[string]bool{
		"drainTimedOut":   contents.DrainTimedOut,
		"drainSkipped":    contents.DrainSkipped,
		"neverServed":     contents.NeverServed,
		"predatesRecords": contents.Predates,
		"lost":            contents.Lost,
	}
	for entry, isSet := range flags {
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
	if contents.State == claims.Serving {
		// A confirmation is for one departure, and must not release a later one.
		delete(object.Annotations, annotationConfirmed)
	}
	return object, nil
}

// decode is the inverse of encode. It fails for a record that is damaged or of another format,
// which must be left alone.
func decode[K comparable](from *corev1.ConfigMap, group string) (key K, r claims.Record, err error) {
	key, err = decodeKey[K](from, group)
	if err == nil {
		r.Contents, err = decodeContents(from)
	}
	if err != nil {
		return key, r, fmt.Errorf("left alone, because %w", err)
	}
	uid, hasUID := from.Data["uid"]
	if hasUID {
		r.Identity.Issuer = claims.IssuerNamed(from.Data["issuer"])
	}
	r.Restored = hasUID && uid != string(from.UID)
	r.Outdated = !hasUID || from.Labels[labelGroup] != group
	r.Confirmed = from.Annotations[annotationConfirmed] == "true"
	return key, r, nil
}

// decodeKey checks the record's format, and returns its key if that matches its name.
func decodeKey[K comparable](from *corev1.ConfigMap, group string) (key K, err error) {
	if found := from.Data["format"]; found != format {
		return key, fmt.Errorf("it has format %.20q, and this program knows only %q", found, format)
	}
	err = json.Unmarshal([]byte(from.Data["key"]), &key)
	if err != nil || recordName(group, key) != from.Name {
		return key, errors.New("its key does not match its name")
	}
	return key, nil
}

// decodeContents reads all of a record's Contents but the Issuer. It ignores the entries that
// belong to other states.
func decodeContents(from *corev1.ConfigMap) (c claims.Contents, err error) {
	data := from.Data
	version, hasVersion := data["version"]
	if !hasVersion {
		return c, errors.New("it has no version")
	}
	state := slices.Index(stateNames(), data["state"])
	if state < 0 {
		return c, fmt.Errorf("it has the unknown state %.20q", data["state"])
	}
	c.Identity.ID = version
	c.State = claims.State(state) //nolint:gosec // an index of three names
	c.Seen = decodeSighting(data)
	c.Unserved = data["unserved"]

	switch c.State {
	case claims.Serving:
		c.NeverServed = data["neverServed"] == "true"
		c.Predates = data["predatesRecords"] == "true"
		c.Lost = data["lost"] == "true"
	case claims.Draining:
		c.Since, err = time.Parse(time.RFC3339Nano, data["since"])
		if err != nil {
			return c, errors.New("it does not say since when it drains")
		}
	case claims.Departed:
		reason := Reason(data["reason"])
		if !slices.Contains([]Reason{Deselected, Deleted, Replaced}, reason) {
			return c, fmt.Errorf("it has the unknown reason %.20q", reason)
		}
		if from.DeletionTimestamp != nil {
			return c, errors.New("it has been deleted, but a finalizer keeps it")
		}
		c.Gone = reason != Deselected
		c.Replaced = reason == Replaced
		c.DrainTimedOut = data["drainTimedOut"] == "true"
		c.DrainSkipped = data["drainSkipped"] == "true"
	}
	return c, nil
}

// decodeSighting reads the entries "seenRevision" and "seenAt". If they are invalid it takes them
// for missing, so that they are written again.
func decodeSighting(data map[string]string) revision.Sighting {
	seen := revision.Of(data["seenRevision"])
	at, err := time.Parse(time.RFC3339, data["seenAt"])
	if seen == 0 || err != nil {
		return revision.Sighting{}
	}
	return revision.Sighting{Revision: seen, At: at}
}
