package router

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/namelist"
)

// A Policy decides what a namespace's trigger may claim. An error refuses the trigger, and
// is shown to its tenant. A Policy is asked again when the trigger changes, or the
// namespace's labels or annotations do. It must not block, and must not change its arguments.
type Policy func(namespace *corev1.Namespace, trigger *fission.HTTPTrigger) (Tenancy, error)

// Tenancy says whether a trigger lets other namespaces have some of its requests.
type Tenancy int

const (
	// Exclusive keeps all of the trigger's requests from younger triggers. It is the default.
	Exclusive Tenancy = iota
	// Shared yields requests to any trigger that is more specific, as the prefix "/" without
	// a host always does.
	Shared
)

// The annotations of a Namespace that ByAnnotations reads. Each is a list, separated by
// commas or white space.
const (
	// AllowedHostsAnnotation has host names. "*.example.com" stands for all below that name.
	AllowedHostsAnnotation = "fission.io/allowed-hosts"
	// AllowedPrefixesAnnotation has paths. "/shop" allows itself and all below "/shop/".
	AllowedPrefixesAnnotation = "fission.io/allowed-prefixes"
)

// ByAnnotations is the Policy that confines each namespace to what its annotations allow.
// With hosts, a trigger must name one of them. With prefixes, every path that it matches
// must be under one of them. A namespace with neither annotation gets no routes.
//
// The triggers are Shared, so where two namespaces are allowed the same request, the more
// specific trigger gets it. Tenants must not be able to annotate their own Namespace.
func ByAnnotations(namespace *corev1.Namespace, trigger *fission.HTTPTrigger) (Tenancy, error) {
	hosts, hasHosts := namespace.Annotations[AllowedHostsAnnotation]
	prefixes, hasPrefixes := namespace.Annotations[AllowedPrefixesAnnotation]
	if !hasHosts && !hasPrefixes {
		return Shared, fmt.Errorf("the namespace has neither the annotation %s nor %s",
			AllowedHostsAnnotation, AllowedPrefixesAnnotation)
	}
	var hostErr, pathErr error
	if hasHosts {
		hostErr = checkHost(strings.ToLower(trigger.Spec.Host), strings.ToLower(hosts))
	}
	if hasPrefixes {
		pathErr = checkPath(cmp.Or(trigger.Spec.Prefix, trigger.Spec.RelativeURL), prefixes)
	}
	return Shared, errors.Join(hostErr, pathErr)
}

// scan looks for an entry that allows something. It stops at a malformed entry and returns it,
// because the words after that may be a remark. So a mistake never widens what is allowed, and one
// at the end of a list does not take down the namespace's routes.
func scan(entries []string, isMalformed, allows func(string) bool) (isAllowed bool, malformed string) {
	for _, entry := range entries {
		switch {
		case isMalformed(entry):
			return false, entry
		case allows(entry):
			return true, ""
		}
	}
	return false, ""
}

// checkHost fails unless list, the value of AllowedHostsAnnotation, allows host.
func checkHost(host, list string) error {
	allowed, listErr := namelist.Split(list)
	isMalformed := func(entry string) bool {
		return len(validation.IsDNS1123Subdomain(strings.TrimPrefix(entry, "*."))) > 0
	}
	isAllowed, malformed := scan(allowed, isMalformed, func(entry string) bool {
		domain, isWildcard := strings.CutPrefix(entry, "*.")
		isBelow := isWildcard && strings.HasSuffix(host, "."+domain)
		return host == entry || isBelow
	})
	if isAllowed {
		return nil
	}
	if malformed != "" {
		return fmt.Errorf("the host %q is not allowed, and the entry %q of %s is not a host name",
			host, malformed, AllowedHostsAnnotation)
	}
	if listErr != nil {
		return fmt.Errorf("the host %q is not allowed, and %s has a fault: %w", host, AllowedHostsAnnotation, listErr)
	}
	if host == "" {
		return fmt.Errorf("the trigger must name a host that %s allows", AllowedHostsAnnotation)
	}
	return fmt.Errorf("the host %q is not in %s", host, AllowedHostsAnnotation)
}

// checkPath fails unless list, the value of AllowedPrefixesAnnotation, allows path.
func checkPath(path, list string) error {
	allowed, listErr := namelist.Split(list)
	isMalformed := func(entry string) bool { return entry != cleanPath(entry) || strings.ContainsAny(entry, "{}*") }
	hasMistake := listErr != nil || slices.ContainsFunc(allowed, isMalformed)
	isAllowed, malformed := scan(allowed, isMalformed, func(entry string) bool {
		if entry == "/" && hasMistake {
			// In a list such as "/a / b", the slash is a typo, and must not allow every path.
			return false
		}
		directory := strings.TrimSuffix(entry, "/")
		return path == directory || strings.HasPrefix(path, directory+"/")
	})
	if isAllowed {
		return nil
	}
	if malformed != "" {
		return fmt.Errorf(
			"the path %q is not allowed, and the entry %q of %s is not a plain path that begins with a slash",
			path, malformed, AllowedPrefixesAnnotation)
	}
	if listErr != nil {
		return fmt.Errorf("the path %q is not allowed, and %s has a fault: %w", path, AllowedPrefixesAnnotation, listErr)
	}
	return fmt.Errorf("the path %q is under none of %s", path, AllowedPrefixesAnnotation)
}

// A namedClient lists and watches one Namespace.
type namedClient struct {
	Client informerset.Client[*corev1.NamespaceList]
	name   string
}

func (c namedClient) narrow(opts metav1.ListOptions) metav1.ListOptions {
	opts.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, c.name).String()
	return opts
}

func (c namedClient) List(ctx context.Context, opts metav1.ListOptions) (*corev1.NamespaceList, error) {
	return c.Client.List(ctx, c.narrow(opts))
}

func (c namedClient) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return c.Client.Watch(ctx, c.narrow(opts))
}
