package fission

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// The types below hold the fields that the adapters act on, under Fission's
// irregular JSON names. They are shared, so do not change them.

// Object is what Fission's kinds have in common.
type Object struct {
	metav1.ObjectMeta `json:"metadata"`

	// Original is the whole object as it was watched: your generated type if
	// your own informer or client fed it, else an *unstructured.Unstructured.
	// It is nil in a call that removes the leftovers of an object that no longer
	// exists. The Object then has only the metadata that the leftovers' labels give.
	Original runtime.Object `json:"-"`
}

func (o *Object) original() runtime.Object { return o.Original }

// A Reference names another object.
type Reference struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// A Function is a fission.io/v1 Function.
type Function struct {
	Object `json:",inline"`
	Spec   FunctionSpec `json:"spec"`
}

// FunctionSpec is part of a Function's spec.
type FunctionSpec struct {
	Environment    Reference       `json:"environment"`
	Package        FunctionPackage `json:"package"`
	Secrets        []Reference     `json:"secrets,omitempty"`
	ConfigMaps     []Reference     `json:"configmaps,omitempty"`
	InvokeStrategy InvokeStrategy  `json:"InvokeStrategy"`
	PodSpec        *corev1.PodSpec `json:"podspec,omitempty"`
	// FunctionTimeout is in seconds, and 0 means 60. The host's proxy applies it.
	FunctionTimeout int `json:"functionTimeout,omitempty"`
	// IdleTimeout is in seconds.
	IdleTimeout *int `json:"idletimeout,omitempty"`
	RetainPods  int  `json:"retainPods,omitempty"`
}

// FunctionPackage says where a Function's code is.
type FunctionPackage struct {
	PackageRef   PackageReference `json:"packageref"`
	FunctionName string           `json:"functionName,omitempty"`
}

// PackageReference names one version of a Package.
type PackageReference struct {
	Reference       `json:",inline"`
	ResourceVersion string `json:"resourceversion,omitempty"`
}

// InvokeStrategy says how a Function is run.
type InvokeStrategy struct {
	ExecutionStrategy ExecutionStrategy `json:"ExecutionStrategy"`
}

// ExecutionStrategy names a Function's executor type and bounds its scale.
type ExecutionStrategy struct {
	ExecutorType ExecutorType `json:"ExecutorType"`
	MinScale     int          `json:"MinScale"`
	MaxScale     int          `json:"MaxScale"`
	// SpecializationTimeout is in seconds. Fission allows at least 120.
	SpecializationTimeout int `json:"SpecializationTimeout,omitempty"`
}

// ExecutorType names a way to run functions. An empty one is none of them.
type ExecutorType string

// Fission's executor types.
const (
	ExecutorPoolmgr   ExecutorType = "poolmgr"
	ExecutorNewdeploy ExecutorType = "newdeploy"
	ExecutorContainer ExecutorType = "container"
)

// An Environment is a fission.io/v1 Environment.
type Environment struct {
	Object `json:",inline"`
	Spec   EnvironmentSpec `json:"spec"`
}

// EnvironmentSpec is part of an Environment's spec.
type EnvironmentSpec struct {
	Version  int       `json:"version"`
	Runtime  Container `json:"runtime"`
	Builder  Container `json:"builder"`
	PoolSize int       `json:"poolsize,omitempty"`
	// AllowedFunctionsPerContainer is "single", "infinite" or empty.
	AllowedFunctionsPerContainer string `json:"allowedFunctionsPerContainer,omitempty"`
}

// Container is an Environment's runtime or builder.
type Container struct {
	Image string `json:"image,omitempty"`
}

// A Package is a fission.io/v1 Package.
type Package struct {
	Object `json:",inline"`
	Spec   PackageSpec   `json:"spec"`
	Status PackageStatus `json:"status"`
}

// PackageSpec is part of a Package's spec.
type PackageSpec struct {
	Environment  Reference `json:"environment"`
	Source       Archive   `json:"source"`
	Deployment   Archive   `json:"deployment"`
	BuildCommand string    `json:"buildcmd,omitempty"`
}

// An Archive holds or points to code. It is absent if Literal and URL are empty,
// unless it is of a sort that a later Fission has added.
type Archive struct {
	// Type is "literal", "url" or empty for the sorts that the adapters know.
	Type string `json:"type,omitempty"`
	// Literal is in base64.
	Literal  string   `json:"literal,omitempty"`
	URL      string   `json:"url,omitempty"`
	Checksum Checksum `json:"checksum,omitzero"`
}

// A Checksum verifies the code at an Archive's URL.
type Checksum struct {
	Type string `json:"type,omitempty"`
	Sum  string `json:"sum,omitempty"`
}

// PackageStatus is part of a Package's status.
type PackageStatus struct {
	BuildStatus BuildStatus `json:"buildstatus,omitempty"`
	BuildLog    string      `json:"buildlog,omitempty"`
}

// BuildStatus says how far a Package's build has come.
type BuildStatus string

// The states of a build.
const (
	BuildNone      BuildStatus = "none"
	BuildPending   BuildStatus = "pending"
	BuildRunning   BuildStatus = "running"
	BuildSucceeded BuildStatus = "succeeded"
	BuildFailed    BuildStatus = "failed"
)

// An HTTPTrigger is a fission.io/v1 HTTPTrigger.
type HTTPTrigger struct {
	Object `json:",inline"`
	Spec   HTTPTriggerSpec `json:"spec"`
}

// HTTPTriggerSpec is part of an HTTPTrigger's spec.
type HTTPTriggerSpec struct {
	Host        string `json:"host,omitempty"`
	RelativeURL string `json:"relativeurl,omitempty"`
	// Prefix takes priority over RelativeURL.
	Prefix      string            `json:"prefix,omitempty"`
	KeepPrefix  bool              `json:"keepPrefix,omitempty"`
	Method      string            `json:"method,omitempty"`
	Methods     []string          `json:"methods,omitempty"`
	FunctionRef FunctionReference `json:"functionref"`
	// CORS is set if the trigger has a corsConfig, and adds OPTIONS to its methods.
	CORS *CORSConfig `json:"corsConfig,omitempty"`
}

// CORSConfig holds nothing that the adapters act on. The host reads it from the
// trigger's Original.
type CORSConfig struct{}

// FunctionReference names functions in the trigger's own namespace.
type FunctionReference struct {
	// Type is "name" or "function-weights".
	Type            string         `json:"type"`
	Name            string         `json:"name"`
	FunctionWeights map[string]int `json:"functionweights,omitempty"`
}
