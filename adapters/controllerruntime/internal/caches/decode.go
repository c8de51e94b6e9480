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
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/wire"
)

// A malformed stands in for an object that does not fit its Go type, such as a
// custom resource with "1 day" for a duration. The feed's transform refuses it, so
// that it affects no other object.
type malformed struct {
	metav1.PartialObjectMetadata
	err error
}

// typedConfig takes an empty object of the kind, or an empty list.
func (s *settings) typedConfig(gvk schema.GroupVersionKind, empty runtime.Object) *rest.Config {
	config, version := rest.CopyConfig(s.config), gvk.GroupVersion()
	config.GroupVersion, config.APIPath = &version, wire.APIPath(gvk.Group)
	config.NegotiatedSerializer = forgivingCodecs{serializer.NewCodecFactory(s.Scheme).WithoutConversion()}
	_, generated := empty.(interface{ Unmarshal([]byte) error })
	if builtIn := !strings.Contains(gvk.Group, ".") || strings.HasSuffix(gvk.Group, ".k8s.io"); !generated {
		config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, ""
	} else if builtIn && config.ContentType == "" {
		config.AcceptContentTypes = protobufOrJSON
	}
	return config
}

func asksForProtobuf(config *rest.Config) bool {
	return strings.HasPrefix(cmp.Or(config.AcceptContentTypes, config.ContentType), runtime.ContentTypeProtobuf)
}

type forgivingCodecs struct{ runtime.NegotiatedSerializer }

func (c forgivingCodecs) DecoderToVersion(d runtime.Decoder, version runtime.GroupVersioner) runtime.Decoder {
	return forgivingDecoder{c.NegotiatedSerializer.DecoderToVersion(d, version)}
}

// A forgivingDecoder takes a list apart only once it has failed as a whole.
type forgivingDecoder struct{ runtime.Decoder }

func (d forgivingDecoder) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	obj, gvk, err := d.Decoder.Decode(data, defaults, into)
	if err == nil || gvk == nil || runtime.IsNotRegisteredError(err) {
		return obj, gvk, err
	}
	var parsed struct {
		Metadata json.RawMessage
		Items    []json.RawMessage
	}
	kind, isList := strings.CutSuffix(gvk.Kind, "List")
	if !isList || into == nil {
		bad := &malformed{err: err}
		if json.Unmarshal(data, &bad.PartialObjectMetadata) != nil || bad.Name == "" {
			return nil, gvk, err
		}
		return bad, gvk, nil
	}
	list, itemKind := &metainternalversion.List{}, gvk.GroupVersion().WithKind(kind)
	if json.Unmarshal(data, &parsed) != nil || json.Unmarshal(parsed.Metadata, &list.ListMeta) != nil {
		return nil, gvk, err
	}
	for _, raw := range parsed.Items {
		item, _, itemErr := d.Decode(raw, &itemKind, nil)
		if itemErr != nil {
			return nil, gvk, errors.Join(err, itemErr)
		}
		list.Items = append(list.Items, item)
	}
	return nil, gvk, &partlyDecodedList{list}
}

// partlyDecodedList carries such a list past rest.Result.Into, which returns only an error.
type partlyDecodedList struct{ list runtime.Object }

func (*partlyDecodedList) Error() string { return "the list has malformed items" }
