package kubeconfig

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	v1 "k8s.io/client-go/tools/clientcmd/api/v1"
)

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

// decode parses a kubeconfig, and checks that its current context is complete. It opens no file and
// runs nothing. Its errors quote no value, and so replace most of the libraries' own: one slip in
// the indentation makes a credential part of a name.
func decode(kubeconfig []byte) (file, error) {
	f, err := decodeStrictly(kubeconfig)
	if err != nil {
		return file{}, fmt.Errorf("it is not a valid kubeconfig: %w", err)
	}
	current := f.Contexts[f.CurrentContext]
	switch {
	case current == nil:
		return file{}, errors.New(
			`it has no current context: "current-context" is missing, or names none of its "contexts"`)
	case f.Clusters[current.Cluster] == nil:
		return file{}, errors.New(`it has no current context whose "cluster" names one of its "clusters"`)
	case current.AuthInfo != "" && f.AuthInfos[current.AuthInfo] == nil:
		// client-go would accept this, and connect anonymously.
		return file{}, errors.New("its current context names a user that it lacks")
	}
	return f, nil
}

// decodeStrictly is clientcmd.Load, but refuses the mistakes that Load would ignore.
func decodeStrictly(kubeconfig []byte) (f file, err error) {
	text, err := toJSON(kubeconfig)
	if err != nil {
		return f, err
	}
	// An error here is ignored, because the strict decoding below names what has the wrong shape.
	_ = json.Unmarshal(text, &f.written)
	if err := f.written.checkBase64(); err != nil {
		return f, err
	}
	var typed v1.Config
	if err := unmarshalStrict(text, &typed); err != nil {
		return f, err
	}
	isConfig := typed.Kind == "" || typed.Kind == "Config"
	isV1 := typed.APIVersion == "" || typed.APIVersion == "v1"
	if !isConfig || !isV1 {
		return f, errors.New(`its "kind" must be Config, and its "apiVersion" v1`)
	}
	f.Config, err = clientcmd.Load(kubeconfig)
	if err != nil {
		// After the checks above, a repeated name is all that Load can refuse.
		return f, errors.New(`two of its "clusters", "users", "contexts" or "extensions" have the same name`)
	}
	return f, nil
}

// checkBase64 names the first certificate or key that is not base64.
func (w written) checkBase64() error {
	for _, part := range slices.Concat(w.Clusters, w.Users) {
		for _, field := range []string{"certificate-authority-data", "client-certificate-data", "client-key-data"} {
			for _, raw := range []json.RawMessage{part.Cluster[field], part.User[field]} {
				var data []byte
				err := json.Unmarshal(raw, &data)
				if errors.As(err, new(base64.CorruptInputError)) {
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
