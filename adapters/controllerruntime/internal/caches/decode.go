package caches

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"

	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// A malformed stands in for an object that does not fit its Go type, such as a
// custom resource with "1 day" for a duration. The feed's transform refuses it, so
// that it affects no other object.
type malformed struct {
	metav1.PartialObjectMetadata
	err error
}

// typedConfig returns the config for the clients of a typed kind. empty is an empty object of the
// kind, or an empty list.
func (s *settings) typedConfig(gvk schema.GroupVersionKind, empty runtime.Object) *rest.Config {
	config := rest.CopyConfig(s.config)
	config.GroupVersion = new(gvk.GroupVersion())
	config.APIPath = dynamic.LegacyAPIPathResolverFunc(gvk)
	config.NegotiatedSerializer = forgivingCodecs{serializer.NewCodecFactory(s.Scheme).WithoutConversion()}
	_, canDecodeProtobuf := empty.(interface{ Unmarshal([]byte) error })
	hasUserChosen := config.ContentType != "" || config.AcceptContentTypes != ""
	switch {
	case !canDecodeProtobuf:
		config.ContentType = runtime.ContentTypeJSON
		config.AcceptContentTypes = ""
	case !hasUserChosen && s.isServedInProtobuf(gvk):
		config.AcceptContentTypes = protobufOrJSON
	}
	return config
}

// isServedInProtobuf reports whether controller-runtime's own clients use protobuf for the kind: the
// built-in kinds, and those that the user has given to apiutil.AddToProtobufScheme. It sends no
// request.
//
// We cannot use apiutil's client itself, because that has its own decoder, and apiutil does not export
// its choice. But a client without any codec names its content type when it fails to encode a body.
func (s *settings) isServedInProtobuf(gvk schema.GroupVersionKind) bool {
	noCodecs := serializer.CodecFactory{}
	probe, err := apiutil.RESTClientForGVK(gvk, false, false, &rest.Config{}, noCodecs, s.HTTPClient)
	if err != nil {
		return false
	}
	missing, ok := errors.AsType[runtime.NegotiateError](probe.Post().Body(&metav1.Status{}).Error())
	return ok && missing.ContentType == runtime.ContentTypeProtobuf
}

// asksForProtobuf reports whether the clients of config prefer protobuf.
func asksForProtobuf(config *rest.Config) bool {
	return strings.HasPrefix(cmp.Or(config.AcceptContentTypes, config.ContentType), runtime.ContentTypeProtobuf)
}

// forgivingCodecs is a serializer whose decoders are forgivingDecoders.
type forgivingCodecs struct{ runtime.NegotiatedSerializer }

func (c forgivingCodecs) DecoderToVersion(d runtime.Decoder, version runtime.GroupVersioner) runtime.Decoder {
	return forgivingDecoder{c.NegotiatedSerializer.DecoderToVersion(d, version)}
}

// A forgivingDecoder decodes an object that does not fit its Go type to a malformed. It decodes a
// list's items one by one only once the list has failed as a whole.
type forgivingDecoder struct{ runtime.Decoder }

func (d forgivingDecoder) Decode(
	data []byte, defaults *schema.GroupVersionKind, into runtime.Object,
) (runtime.Object, *schema.GroupVersionKind, error) {
	obj, gvk, err := d.Decoder.Decode(data, defaults, into)
	if err == nil || gvk == nil || runtime.IsNotRegisteredError(err) {
		return obj, gvk, err
	}
	itemKind, isList := strings.CutSuffix(gvk.Kind, "List")
	if isList && into != nil {
		return nil, gvk, d.decodeItems(data, gvk.GroupVersion().WithKind(itemKind), err)
	}
	bad := &malformed{err: err}
	metadataErr := json.Unmarshal(data, &bad.PartialObjectMetadata)
	if metadataErr != nil || bad.Name == "" {
		return nil, gvk, err
	}
	return bad, gvk, nil
}

// decodeItems decodes the items of a list that has failed as a whole with listErr. It returns a
// *partlyDecodedList if that works, and otherwise an error that includes listErr.
func (d forgivingDecoder) decodeItems(data []byte, itemKind schema.GroupVersionKind, listErr error) error {
	var parsed struct {
		Metadata json.RawMessage
		Items    []json.RawMessage
	}
	if err := json.Unmarshal(data, &parsed); err != nil {
		return listErr
	}
	list := &metainternalversion.List{}
	if err := json.Unmarshal(parsed.Metadata, &list.ListMeta); err != nil {
		return listErr
	}
	for _, raw := range parsed.Items {
		item, _, err := d.Decode(raw, &itemKind, nil)
		if err != nil {
			return errors.Join(listErr, err)
		}
		list.Items = append(list.Items, item)
	}
	return &partlyDecodedList{list}
}

// A partlyDecodedList holds a list in which some items are malformed. It is an error so that it can
// pass through rest.Result.Into, which returns nothing else.
type partlyDecodedList struct{ list runtime.Object }

func (*partlyDecodedList) Error() string { return "the list has malformed items" }
