package testcluster

import (
	"context"
	"fmt"
	"path/filepath"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// An Account is a ServiceAccount, which holds only the rights bound to it.
type Account struct {
	// Config holds a bearer token and has no rate limit.
	Config *rest.Config

	cluster         *Cluster
	namespace, name string
}

// NewAccount creates an account with no rights.
func (c *Cluster) NewAccount(ctx context.Context) (*Account, error) {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: c.Name("account")}}
	_, err := c.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Create(ctx, account, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	return c.Account(ctx, metav1.NamespaceDefault, account.Name)
}

// Account signs in as an existing ServiceAccount, such as a manifest's.
func (c *Cluster) Account(ctx context.Context, namespace, name string) (*Account, error) {
	const day int64 = 24 * 60 * 60
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(day)}}
	token, err := c.Client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	config := rest.AnonymousClientConfig(c.Admin)
	config.BearerToken = token.Status.Token
	return &Account{Config: config, cluster: c, namespace: namespace, name: name}, nil
}

// NewUser returns a client certificate for name, which has no rights.
func (c *Cluster) NewUser(name string) (*rest.Config, error) {
	user, err := c.env.AddUser(envtest.User{Name: name}, nil)
	if err != nil {
		return nil, err
	}
	return user.Config(), nil
}

// Name returns the ServiceAccount's name.
func (a *Account) Name() string { return a.name }

// User returns the name by which the server knows the account.
func (a *Account) User() string { return "system:serviceaccount:" + a.namespace + ":" + a.name }

// Subjects returns what a binding needs to name the account.
func (a *Account) Subjects() []rbacv1.Subject {
	return []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: a.namespace, Name: a.name}}
}

// Rule returns a rule that allows verbs on one resource.
func Rule(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

// ListWatch returns the rule that an informer on resources needs.
func ListWatch(group string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources, Verbs: []string{"list", "watch"}}
}

// Grant binds rule to the account in namespace, or in all if that is empty, and
// waits until the server honours it. revoke takes it back, and waits until the
// server refuses it; watches that are open by then stay open.
func (a *Account) Grant(
	ctx context.Context, namespace string, rule rbacv1.PolicyRule,
) (revoke func(context.Context) error, err error) {
	rbac := a.cluster.Client.RbacV1()
	name := a.cluster.Name("grant")
	unbind := rbac.ClusterRoleBindings().Delete
	if namespace == "" {
		err = a.bindClusterRole(ctx, name, rule)
	} else {
		err = a.bindRole(ctx, namespace, name, rule)
		unbind = rbac.RoleBindings(namespace).Delete
	}
	if err != nil {
		return nil, err
	}
	revoke = func(ctx context.Context) error {
		if err := unbind(ctx, name, metav1.DeleteOptions{}); err != nil {
			return err
		}
		return a.cluster.AwaitAccess(ctx, a.User(), namespace, rule, false)
	}
	return revoke, a.cluster.AwaitAccess(ctx, a.User(), namespace, rule, true)
}

func (a *Account) bindClusterRole(ctx context.Context, name string, rule rbacv1.PolicyRule) error {
	rbac := a.cluster.Client.RbacV1()
	meta := metav1.ObjectMeta{Name: name}
	role := &rbacv1.ClusterRole{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{rule}}
	if _, err := rbac.ClusterRoles().Create(ctx, role, metav1.CreateOptions{}); err != nil {
		return err
	}
	ref := rbacv1.RoleRef{Kind: "ClusterRole", Name: name}
	binding := &rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: a.Subjects(), RoleRef: ref}
	_, err := rbac.ClusterRoleBindings().Create(ctx, binding, metav1.CreateOptions{})
	return err
}

func (a *Account) bindRole(ctx context.Context, namespace, name string, rule rbacv1.PolicyRule) error {
	rbac := a.cluster.Client.RbacV1()
	meta := metav1.ObjectMeta{Name: name}
	role := &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{rule}}
	if _, err := rbac.Roles(namespace).Create(ctx, role, metav1.CreateOptions{}); err != nil {
		return err
	}
	ref := rbacv1.RoleRef{Kind: "Role", Name: name}
	binding := &rbacv1.RoleBinding{ObjectMeta: meta, Subjects: a.Subjects(), RoleRef: ref}
	_, err := rbac.RoleBindings(namespace).Create(ctx, binding, metav1.CreateOptions{})
	return err
}

// AwaitAccess waits until the server allows user the first verb and resource of rule, or refuses them.
// The authorizer reads from a cache, which lags behind a change to a binding.
func (c *Cluster) AwaitAccess(ctx context.Context, user, namespace string, rule rbacv1.PolicyRule, allowed bool) error {
	access := &authorizationv1.ResourceAttributes{
		Namespace: namespace, Verb: rule.Verbs[0], Group: rule.APIGroups[0], Resource: rule.Resources[0],
	}
	if len(rule.ResourceNames) > 0 {
		access.Name = rule.ResourceNames[0]
	}
	review := &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: access},
	}
	return Eventually(ctx, func() error {
		answer, err := c.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		if err == nil && answer.Status.Allowed != allowed {
			err = fmt.Errorf("%s may %s %s in %q: %t", user, access.Verb, access.Resource, namespace, !allowed)
		}
		return err
	})
}

// Kubeconfig writes config to a file that lasts until Stop, and returns its path.
func (c *Cluster) Kubeconfig(config *rest.Config) (string, error) {
	path := filepath.Join(c.dir, c.Name("kubeconfig"))
	return path, clientcmd.WriteToFile(KubeconfigOf(config), path)
}

// KubeconfigOf returns a kubeconfig with the server and the credentials of config. Its one context,
// cluster and user are all named "test".
func KubeconfigOf(config *rest.Config) clientcmdapi.Config {
	cluster := &clientcmdapi.Cluster{Server: config.Host, CertificateAuthorityData: config.CAData}
	user := &clientcmdapi.AuthInfo{
		Token: config.BearerToken, ClientCertificateData: config.CertData, ClientKeyData: config.KeyData,
	}
	return clientcmdapi.Config{
		CurrentContext: "test",
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		Clusters:       map[string]*clientcmdapi.Cluster{"test": cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": user},
	}
}
