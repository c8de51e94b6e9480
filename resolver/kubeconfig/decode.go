package kubeconfig

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	yamltree "go.yaml.in/yaml/v3"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	v1 "k8s.io/client-go/tools/clientcmd/api/v1"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// maxExpanded bounds a kubeconfig whose YAML aliases have been replaced by what they stand for.
// A Secret holds 1 MiB, so only aliases can reach it.
const maxExpanded = 4 << 20

// fieldName matches the keys that an error may quote. Tokens and certificates are longer, or have digits.
const fieldName = `[a-zA-Z_-]{1,32}`

// A file is a decoded kubeconfig.
type file struct {
	*api.Config
	written written
}

// written has the fields of clusters and users as they were written. client-go's types
// cannot tell an empty field from an absent one, or say which field is not base64.
type written struct {
	Clusters, Users []struct {
		Name          string
		Cluster, User map[string]json.RawMessage
	}
}

// current returns the cluster and the user of the current context. The user may be empty.
func (f file) current() (*api.Cluster, *api.AuthInfo) {
	context := f.Contexts[f.CurrentContext]
	if user := f.AuthInfos[context.AuthInfo]; user != nil {
		return f.Clusters[context.Cluster], user
	}
	return f.Clusters[context.Cluster], &api.AuthInfo{}
}

// decode opens no file and runs nothing. Its errors quote no value, and so drop most of
// the libraries': one slip in the indentation makes a credential part of a name.
func decode(kubeconfig []byte) (file, error) {
	f, err := decodeStrictly(kubeconfig)
	if err != nil {
		return file{}, fmt.Errorf("it is not a valid kubeconfig: %w", err)
	}
	switch current := f.Contexts[f.CurrentContext]; {
	case current == nil:
		return file{}, errors.New(`it has no current context: "current-context" is missing, or names none of its "contexts"`)
	case f.Clusters[current.Cluster] == nil:
		return file{}, errors.New(`it has no current context whose "cluster" names one of its "clusters"`)
	case current.AuthInfo != "" && f.AuthInfos[current.AuthInfo] == nil: // client-go would connect anonymously
		return file{}, errors.New("its current context names a user that it lacks")
	}
	return f, nil
}

func decodeStrictly(kubeconfig []byte) (f file, err error) {
	text, err := toJSON(kubeconfig)
	if err != nil {
		return f, err
	}
	_ = json.Unmarshal(text, &f.written) // the strict decoding below names what has the wrong shape
	if err := f.written.checkBase64(); err != nil {
		return f, err
	}
	var typed v1.Config
	if err := unmarshalStrict(text, &typed); err != nil {
		return f, err
	}
	if !slices.Contains([]string{"", "Config"}, typed.Kind) || !slices.Contains([]string{"", "v1"}, typed.APIVersion) {
		return f, errors.New(`its "kind" must be Config, and its "apiVersion" v1`)
	}
	f.Config, err = clientcmd.Load(kubeconfig)
	if err != nil { // nothing else is left for it to refuse
		return f, errors.New(`two of its "clusters", "users", "contexts" or "extensions" have the same name`)
	}
	return f, nil
}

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
		return nil, errors.New("it is one string and has no fields, as when it is base64-encoded once too often, or begins with text that is not YAML")
	case !fits(&tree):
		return nil, fmt.Errorf("its YAML aliases expand to more than %d MiB", maxExpanded>>20)
	}
	text, err := yaml.YAMLToJSONStrict(kubeconfig)
	if err != nil {
		return nil, yamlError(err)
	}
	return text, nil
}

// fits reports whether the expanded tree is within maxExpanded. It looks no further than that.
func fits(root *yamltree.Node) bool {
	const perNode = 2 // the least that YAML needs for one
	size := 0
	for pending := []*yamltree.Node{root}; len(pending) > 0 && size <= maxExpanded; pending = pending[1:] {
		node := pending[0]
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
	twice := regexp.MustCompile(`^yaml: unmarshal errors:\s+(line \d+): key (?:("` + fieldName + `" )|.* )already set`).FindStringSubmatch(text)
	if twice != nil {
		return fmt.Errorf("the field %sat or just before %s is given twice", twice[2], twice[1])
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

func (w written) checkBase64() error {
	for _, part := range slices.Concat(w.Clusters, w.Users) {
		for _, field := range []string{"certificate-authority-data", "client-certificate-data", "client-key-data"} {
			for _, raw := range []json.RawMessage{part.Cluster[field], part.User[field]} {
				var data []byte
				if errors.As(json.Unmarshal(raw, &data), new(base64.CorruptInputError)) {
					return errors.New(notBase64(field))
				}
			}
		}
	}
	return nil
}

func notBase64(field string) string {
	return fmt.Sprintf("%q is not base64; it must be the PEM text, encoded once", field)
}

// unmarshalStrict refuses fields that T lacks, that are in the wrong case, or that come twice.
func unmarshalStrict[T any](text []byte, into *T) error {
	strictErrs, err := strictjson.UnmarshalStrict(text, into)
	strictErrs = slices.DeleteFunc(strictErrs, isRetiredField)
	var mismatch *json.UnmarshalTypeError
	var field strictjson.FieldError
	switch isSyntax, offset := strictjson.SyntaxErrorOffset(err); {
	case isSyntax:
		return fmt.Errorf("the JSON is broken at byte %d", offset)
	case errors.As(err, &mismatch) && mismatch.Field != "":
		found, _, _ := strings.Cut(mismatch.Value, " ") // a number's value follows its type
		return fmt.Errorf("%q cannot be of the type %s; check its quotes and indentation", mismatch.Field, found)
	case err != nil:
		return errors.New("it is not a map of fields")
	case len(strictErrs) == 0 || !errors.As(strictErrs[0], &field):
		return nil
	case strings.HasPrefix(field.Error(), "duplicate"):
		return fmt.Errorf("%s is given twice", nameField(text, field.FieldPath()))
	}
	return fmt.Errorf("%s is unknown, misspelt or wrongly indented", nameField(text, field.FieldPath()))
}

// isRetiredField is true of a cluster's "api-version", which client-go once read, and RKE still writes.
func isRetiredField(err error) bool {
	var field strictjson.FieldError
	return errors.As(err, &field) && strings.HasSuffix(field.FieldPath(), "].cluster.api-version")
}

// nameField returns path if its last part is a field's name, and else the place alone. A
// credential becomes a key too when it loses its colon, but that key has no value.
func nameField(text []byte, path string) string {
	const parents = `(?:(?:clusters|users|contexts|extensions|env)\[\d+\]\.|` +
		`(?:cluster|user|context|preferences|exec|auth-provider|tlsClientConfig|awsAuthConfig|execProviderConfig)\.)*`
	parent := regexp.MustCompile("^" + parents).FindString(path)
	name := path[len(parent):]
	isName := regexp.MustCompile("^" + fieldName + "$").MatchString(name)
	switch {
	case isName && !strings.Contains(string(text), `"`+name+`":null`):
		return fmt.Sprintf("the field %.200q", path)
	case parent == "":
		return "a field at the top level"
	}
	return fmt.Sprintf("a field of %.200q", strings.TrimSuffix(parent, "."))
}

// emptyCredential returns a field of the current user that would hold a credential, but is empty.
func (f file) emptyCredential() string {
	credentials := []string{
		"token", "tokenFile", "username", "password", "exec", "auth-provider",
		"client-certificate", "client-certificate-data", "client-key", "client-key-data",
	}
	for _, user := range f.written.Users {
		if user.Name != f.Contexts[f.CurrentContext].AuthInfo {
			continue
		}
		for _, field := range credentials {
			value := string(user.User[field])
			if value == `""` || value == "null" {
				return field
			}
		}
	}
	return ""
}
