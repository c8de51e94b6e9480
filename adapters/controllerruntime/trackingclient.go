package controllerruntime

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
)

// A trackingClient tells the caches of each write that has succeeded, so that a consistentReader can
// wait for it. Reads do not wait for a write in flight, so a slow webhook holds up only its own
// caller.
type trackingClient struct {
	client.Client
	group *caches.Group
}

// isTracked reports whether reads are to wait for a write with these options.
func isTracked[O any](opts *O, dryRun []string) bool {
	return len(dryRun) == 0 && !isConsistencyDisabled(opts)
}

// track tells the caches of w. It fills in w.Kind, and w.Response if that is nil.
func (c trackingClient) track(w caches.Write) error {
	kind, err := c.GroupVersionKindFor(w.Object)
	if err != nil {
		return err
	}
	w.Kind = kind.GroupKind()
	w.Response = cmp.Or(w.Response, w.Object)
	c.group.TrackWrite(w)
	return nil
}

// writeUnversioned makes and tracks a write whose response has no resource version, such as a deletion.
func (c trackingClient) writeUnversioned(obj client.Object, write func() error) error {
	kind, err := c.GroupVersionKindFor(obj)
	if err != nil {
		return err
	}
	succeeded := c.group.PrepareUnversionedWrite(kind.GroupKind(), obj)
	if err := write(); err != nil {
		return err
	}
	succeeded()
	return nil
}

// trackApplied tracks a server-side apply. The client has decoded the server's response into response.
// target is the object that was written, or nil if the response is that object, as it is unless a
// subresource such as a scale has a kind of its own.
func (c trackingClient) trackApplied(target client.Object, response runtime.ApplyConfiguration) error {
	obj, err := asObject(response)
	if err != nil {
		return fmt.Errorf("controllerruntime: the write has succeeded, but reads cannot wait for it: %w", err)
	}
	return c.track(caches.Write{Object: cmp.Or(target, obj), Response: obj})
}

// asObject converts an apply configuration to an unstructured object.
func asObject(applied runtime.ApplyConfiguration) (client.Object, error) {
	data, err := json.Marshal(applied)
	if err != nil {
		return nil, err
	}
	obj := &unstructured.Unstructured{}
	return obj, obj.UnmarshalJSON(data)
}

func (c trackingClient) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	options := (&client.CreateOptions{}).ApplyOptions(opts)
	if err := c.Client.Create(ctx, obj, opts...); err != nil || !isTracked(options, options.DryRun) {
		return err
	}
	return c.track(caches.Write{Object: obj, IsCreation: true})
}

func (c trackingClient) Update(ctx context.Context, obj client.Object, opts ...client.UpdateOption) error {
	options := (&client.UpdateOptions{}).ApplyOptions(opts)
	if err := c.Client.Update(ctx, obj, opts...); err != nil || !isTracked(options, options.DryRun) {
		return err
	}
	return c.track(caches.Write{Object: obj})
}

func (c trackingClient) Patch(
	ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption,
) error {
	options := (&client.PatchOptions{}).ApplyOptions(opts)
	if err := c.Client.Patch(ctx, obj, patch, opts...); err != nil || !isTracked(options, options.DryRun) {
		return err
	}
	return c.track(caches.Write{Object: obj})
}

func (c trackingClient) Apply(ctx context.Context, obj runtime.ApplyConfiguration, opts ...client.ApplyOption) error {
	options := (&client.ApplyOptions{}).ApplyOptions(opts)
	if err := c.Client.Apply(ctx, obj, opts...); err != nil || !isTracked(options, options.DryRun) {
		return err
	}
	return c.trackApplied(nil, obj)
}

func (c trackingClient) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	options := (&client.DeleteOptions{}).ApplyOptions(opts)
	write := func() error { return c.Client.Delete(ctx, obj, opts...) }
	if !isTracked(options, options.DryRun) {
		return write()
	}
	return c.writeUnversioned(obj, write)
}

func (trackingClient) DeleteAllOf(context.Context, client.Object, ...client.DeleteAllOfOption) error {
	return errors.New("controllerruntime: reads cannot wait for DeleteAllOf, so it is refused with " +
		enableField + "; use List and Delete")
}

func (c trackingClient) Status() client.SubResourceWriter { return c.SubResource("status") }

func (c trackingClient) SubResource(name string) client.SubResourceClient {
	return trackingSubResource{SubResourceClient: c.Client.SubResource(name), parent: c, name: name}
}

// A trackingSubResource is a trackingClient's client for one subresource.
type trackingSubResource struct {
	client.SubResourceClient
	parent trackingClient
	name   string
}

func (s trackingSubResource) Create(
	ctx context.Context, obj, body client.Object, opts ...client.SubResourceCreateOption,
) error {
	options := (&client.SubResourceCreateOptions{}).ApplyOptions(opts)
	write := func() error { return s.SubResourceClient.Create(ctx, obj, body, opts...) }
	changesObject := s.name == "eviction" || s.name == "binding"
	if !changesObject || !isTracked(options, options.DryRun) {
		return write()
	}
	return s.parent.writeUnversioned(obj, write)
}

func (s trackingSubResource) Update(
	ctx context.Context, obj client.Object, opts ...client.SubResourceUpdateOption,
) error {
	options := (&client.SubResourceUpdateOptions{}).ApplyOptions(opts)
	if err := s.SubResourceClient.Update(ctx, obj, opts...); err != nil || !isTracked(options, options.DryRun) {
		return err
	}
	return s.parent.track(caches.Write{Object: obj, Response: options.SubResourceBody})
}

func (s trackingSubResource) Patch(
	ctx context.Context, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption,
) error {
	options := (&client.SubResourcePatchOptions{}).ApplyOptions(opts)
	if err := s.SubResourceClient.Patch(ctx, obj, patch, opts...); err != nil || !isTracked(options, options.DryRun) {
		return err
	}
	return s.parent.track(caches.Write{Object: obj, Response: options.SubResourceBody})
}

func (s trackingSubResource) Apply(
	ctx context.Context, obj runtime.ApplyConfiguration, opts ...client.SubResourceApplyOption,
) error {
	options := (&client.SubResourceApplyOptions{}).ApplyOpts(opts)
	// With a body of its own, the response overwrites obj, so the target must be copied first.
	var target client.Object
	if options.SubResourceBody != nil {
		var err error
		target, err = asObject(obj)
		if err != nil {
			return err
		}
	}
	if err := s.SubResourceClient.Apply(ctx, obj, opts...); err != nil || !isTracked(options, options.DryRun) {
		return err
	}
	return s.parent.trackApplied(target, obj)
}
