package kubeconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	yamltree "go.yaml.in/yaml/v3"
	v1 "k8s.io/client-go/tools/clientcmd/api/v1"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// fieldName matches the keys that an error may quote. Tokens and certificates are longer, or have digits.
const fieldName = `[a-zA-Z_-]{1,32}`

// maxExpanded bounds a kubeconfig whose YAML aliases have been replaced by what they stand for.
// A Secret holds 1 MiB, so only aliases can reach it.
const maxExpanded = 4 << 20

// toJSON converts a kubeconfig that is one YAML document, of a bounded size, and with no key given
// twice.
func toJSON(kubeconfig []byte) ([]byte, error) {
	var tree, next yamltree.Node
	documents := yamltree.NewDecoder(bytes.NewReader(kubeconfig))
	for _, document := range []*yamltree.Node{&tree, &next} {
		if err := documents.Decode(document); err != nil && !errors.Is(err, io.EOF) {
			return nil, yamlError(err)
		}
	}
	switch {
	case len(next.Content) > 0 && next.Content[0].ShortTag() != "!!null":
		return nil, errors.New(`it has a second document after "---", which would be ignored`)
	case len(tree.Content) == 0:
		return nil, errors.New("it is empty")
	case tree.Content[0].Kind == yamltree.ScalarNode:
		return nil, errors.New("it is one string and has no fields, " +
			"as when it is base64-encoded once too often, or begins with text that is not YAML")
	case !fits(&tree):
		return nil, fmt.Errorf("its YAML aliases expand to more than %d MiB", maxExpanded>>20)
	}
	text, err := yaml.YAMLToJSONStrict(kubeconfig)
	if err != nil {
		return nil, yamlError(err)
	}
	return text, nil
}

// fits reports whether the tree is within maxExpanded once its aliases are expanded. It stops
// counting at that size.
func fits(root *yamltree.Node) bool {
	const perNode = 2 // the fewest bytes that YAML needs for a node
	size := 0
	pending := []*yamltree.Node{root}
	for len(pending) > 0 && size <= maxExpanded {
		node := pending[0]
		pending = pending[1:]
		if node.Alias != nil {
			node = node.Alias
		}
		size += len(node.Value) + perNode*len(node.Content)
		pending = append(pending, node.Content...)
	}
	return size <= maxExpanded
}

// yamlError keeps those parts of err that hold nothing from the input.
func yamlError(err error) error {
	text := err.Error()
	const givenTwice = `^yaml: unmarshal errors:\s+(line \d+): key (?:("` + fieldName + `" )|.* )already set`
	if match := regexp.MustCompile(givenTwice).FindStringSubmatch(text); match != nil {
		line := match[1]
		name := match[2] // empty if the key may be a credential
		return fmt.Errorf("the field %sat or just before %s is given twice", name, line)
	}
	if strings.HasSuffix(text, "cannot start any token") {
		text += ", such as a tab or a backtick"
	}
	// The parser's own messages are fixed sentences. Any that quotes the input has no line.
	if regexp.MustCompile(`^yaml: (line \d+: .*|[\w ,-]+)$`).MatchString(text) {
		return errors.New(text)
	}
	return errors.New("its YAML has a bad alias or tag, a key that is not a string, or a placeholder from a template")
}

// unmarshalStrict decodes JSON, and refuses fields that T lacks, that are in the wrong case, or
// that come twice. Its errors quote no value.
func unmarshalStrict[T v1.Config | argoConfig](text []byte, into *T) error {
	strictErrs, err := strictjson.UnmarshalStrict(text, into)
	if err != nil {
		return jsonError(err)
	}
	strictErrs = slices.DeleteFunc(strictErrs, isRetiredField)
	if len(strictErrs) == 0 {
		return nil
	}
	var field strictjson.FieldError
	if !errors.As(strictErrs[0], &field) {
		return nil
	}
	name := nameField(text, field.FieldPath())
	if strings.HasPrefix(field.Error(), "duplicate") {
		return fmt.Errorf("%s is given twice", name)
	}
	return fmt.Errorf("%s is unknown, misspelt or wrongly indented", name)
}

// jsonError keeps those parts of a decoder's err that hold no value from the input.
func jsonError(err error) error {
	if isSyntax, offset := strictjson.SyntaxErrorOffset(err); isSyntax {
		return fmt.Errorf("the JSON is broken at byte %d", offset)
	}
	var mismatch *json.UnmarshalTypeError
	if errors.As(err, &mismatch) && mismatch.Field != "" {
		// For a number, the decoder gives the value after the type.
		found, _, _ := strings.Cut(mismatch.Value, " ")
		return fmt.Errorf("%q cannot be of the type %s; check its quotes and indentation", mismatch.Field, found)
	}
	return errors.New("it is not a map of fields")
}

// isRetiredField reports whether err is about a cluster's "api-version", which client-go once read,
// and RKE still writes.
func isRetiredField(err error) bool {
	var field strictjson.FieldError
	return errors.As(err, &field) && strings.HasSuffix(field.FieldPath(), "].cluster.api-version")
}

// nameField describes the field at path in the JSON text, for an error. It quotes the whole path
// only if the last part is surely a field's name, and otherwise says only where the field is. A
// credential becomes a key too when it loses its colon, but that key has no value.
func nameField(text []byte, path string) string {
	const parents = `(?:(?:clusters|users|contexts|extensions|env)\[\d+\]\.|` +
		`(?:cluster|user|context|preferences|exec|auth-provider|tlsClientConfig|awsAuthConfig|execProviderConfig)\.)*`
	parent := regexp.MustCompile("^" + parents).FindString(path)
	name := path[len(parent):]
	isName := regexp.MustCompile("^" + fieldName + "$").MatchString(name)
	hasValue := !strings.Contains(string(text), `"`+name+`":null`)
	switch {
	case isName && hasValue:
		return fmt.Sprintf("the field %.200q", path)
	case parent == "":
		return "a field at the top level"
	}
	return fmt.Sprintf("a field of %.200q", strings.TrimSuffix(parent, "."))
}
