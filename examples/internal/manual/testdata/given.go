// Package given has the imports and the names that the manual's fragments take for granted.
package given

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/adapters/controllerruntime/tenanttest"
	"github.com/tenure/tenure/adapters/events"
	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/buildermgr"
	"github.com/tenure/tenure/adapters/fission/deployer"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/newdeploy"
	"github.com/tenure/tenure/adapters/fission/poolmgr"
	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/adapters/prommetrics"
	"github.com/tenure/tenure/adapters/rights"
	"github.com/tenure/tenure/adapters/statuspage"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/kubeconfig"
	"github.com/tenure/tenure/resolver/offboard"
	"github.com/tenure/tenure/resolver/shard"
)

type (
	Thing       struct{ corev1.ConfigMap }
	TimeTrigger struct{ corev1.ConfigMap }
	Job         struct{ Namespace string }
	crdClient   = informerset.Client[runtime.Object]
)

var (
	ctx      context.Context
	err      error
	t        *testing.T
	group    *errgroup.Group
	admin    *http.ServeMux
	registry *prometheus.Registry
	gauge    *prometheus.GaugeVec

	config         *rest.Config
	kube           kubernetes.Interface
	dynamicClient  dynamic.Interface
	recorder       record.EventRecorder
	handler, timer toolscache.ResourceEventHandler
	queue          workqueue.TypedInterface[string]
	selector       string
	ours           labels.Selector
	thingsResource schema.GroupVersionResource

	lc           *lifecycle.Lifecycle[string]
	scope        *lifecycle.Scope[string]
	source       lifecycle.Source[string]
	app, billing lifecycle.Subscriber[string]
	set          *informerset.Set[string]
	pods         *informerset.View[string, *corev1.Pod]

	drain, dropDatabase func(context.Context, string) error
	closeAccount        func(context.Context, string, offboard.Reason) error

	tenants       *controllerruntime.Tenants
	faults        *tenanttest.Cluster
	options       ctrl.Options
	mgr           ctrl.Manager
	builder       *ctrl.Builder
	reconciler    reconcile.Reconciler
	jobReconciler reconcile.TypedReconciler[Job]
	thing         Thing
	things        corev1.ConfigMapList

	process  *fission.Process
	cluster  fission.Cluster
	pools    *poolmgr.Manager
	host     poolmgr.Host
	listener fission.StopListener
	builders buildermgr.EnvironmentHost
	builds   buildermgr.PackageHost

	createFunction       func(context.Context, *Thing) (string, error)
	updateFuncDeployment func(context.Context, *Thing) error
	cleanupNewdeploy     func(ctx context.Context, namespace, name string) error

	proxy            router.Host
	ingresses        toolscache.ResourceEventHandler
	home             http.Handler
	logger           *slog.Logger
	useEncodedPath   bool
	public, internal interface {
		PathPrefix(string) interface{ Handler(http.Handler) }
	}

	crds interface {
		Functions(string) crdClient
		Environments(string) crdClient
		Packages(string) crdClient
		HTTPTriggers(string) crdClient
		TimeTriggers(string) crdClient
	}
)
