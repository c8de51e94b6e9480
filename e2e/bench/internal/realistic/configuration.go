package realistic

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// With their metadata, ConfigMaps and Secrets come to between about 0.5 and 4 KB.
const leastData, mostData = 50, 3400

// ConfigMap returns a ConfigMap with one to three configuration files.
func (g *Generator) ConfigMap(name string) *corev1.ConfigMap {
	configMap := &corev1.ConfigMap{ObjectMeta: g.installed(name), Data: map[string]string{}}
	files := some(g, g.between(1, 3), "application.yaml", "features.yaml", "logging.yaml", "routes.yaml")
	size := g.between(leastData, mostData) / len(files)
	for _, file := range files {
		var content strings.Builder
		for content.Len() < size {
			name, value := g.setting()
			fmt.Fprintf(&content, "%s: %s\n", name, value)
		}
		configMap.Data[file] = content.String()
	}
	return configMap
}

// Secret returns a Secret with one to three values, which compress as badly as keys do.
func (g *Generator) Secret(name string) *corev1.Secret {
	const base64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
	secret := &corev1.Secret{ObjectMeta: g.installed(name), Data: map[string][]byte{}}
	keys := some(g, g.between(1, 3), "ca.crt", "tls.crt", "tls.key", "token")
	size := g.between(leastData, mostData) / len(keys)
	for _, key := range keys {
		secret.Data[key] = []byte(g.text(base64, size))
	}
	return secret
}

// installed returns the metadata of an object that Helm has installed.
func (g *Generator) installed(name string) metav1.ObjectMeta {
	release := g.service()
	return metav1.ObjectMeta{
		Name:        name,
		Labels:      map[string]string{nameLabel: release, "app.kubernetes.io/managed-by": "Helm"},
		Annotations: map[string]string{"meta.helm.sh/release-name": release},
	}
}
