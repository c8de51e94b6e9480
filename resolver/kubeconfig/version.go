package kubeconfig

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"

	"k8s.io/apimachinery/pkg/types"
)

// newClusterState gives an entry its version, which is a hash of all that must restart the cluster
// when it changes. salt is the Secret's UID.
func (o Options) newClusterState(e entry, salt types.UID) *clusterState {
	state := &clusterState{entry: e}
	if e.err != nil {
		// The error is hashed, so that status follows the edits of a Secret that stays broken.
		state.version = versionOf(salt, "fault", []byte(e.err.Error()))
		return state
	}
	if o.RotateInPlace {
		config, others := o.splitCredentials(e.kubeconfig)
		if config != nil {
			state.config = config
			state.version = versionOf(salt, "split", others)
			return state
		}
	}
	state.version = versionOf(salt, "whole", e.kubeconfig)
	return state
}

// versionOf hashes content. form says what sort of content it is, so that two sorts never have the
// same version. The salt keeps a version from being used to guess at its kubeconfig. It is the same
// in every process, because records store versions.
func versionOf(salt types.UID, form string, content []byte) string {
	mac := hmac.New(sha256.New, []byte(salt))
	mac.Write([]byte(form))
	mac.Write(content)
	return hex.EncodeToString(mac.Sum(nil)[:12])
}
