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

// A notingClient tells the caches of each write that has succeeded. Reads do not wait for one in
// flight, so a slow webhook holds up only its own caller.
type notingClient struct {
	client.Client
	group *caches.Group
}

// counts reports whether reads are to wait for a write with these options.
func counts[O any](opts *O, dryRun []string) bool { return len(dryRun) == 0 && !isExempt(opts) }

// note fills in w's kind.
func (c notingClient) note(w caches.Write) error {
	kind, err := c.GroupVersionKindFor(w.Object)
	if err != nil {
		return err
	}
	w.Kind = kind.GroupKind()
	w.Answer = cmp.Or(w.Answer, w.Object)
	c.group.NoteWrite(w)
	return nil
}

// writeBlindly makes a write whose answer has no resource version.
func (c notingClient) writeBlindly(obj client.Object, write func() error) error {
	kind, err := c.GroupVersionKindFor(obj)
	if err != nil {
		return err
	}
	succeeded := c.group.PrepareBlindWrite(kind.GroupKind(), obj)
	if err := write(); err != nil {
		return err
	}
	succeeded()
	return nil
}

// noteApplied takes a configuration that holds the answer, as an object does. was is nil unless that
// answer is of another kind, as for a scale.
func (c notingClient) noteApplied(was client.Object, answer runtime.ApplyConfiguration) error {
	answered, err := asObject(answer)
	if err != nil {
		return fmt.Errorf("controllerruntime: the write has succeeded, but reads cannot wait for it: %w", err)
	}
	return c.note(caches.Write{Object: cmp.Or(was, answered), Answer: answered})
}

func asObject(applied runtime.ApplyConfiguration) (client.Object, error) {
	data, err := json.Marshal(applied)
	if err != nil {
		return nil, err
	}
	obj := &unstructured.Unstructured{}
	return obj, obj.UnmarshalJSON(data)
}

func (c notingClient) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	asked := (&client.CreateOptions{}).ApplyOptions(opts)
	if err := c.Client.Create(ctx, obj, opts...); err != nil || !counts(asked, asked.DryRun) {
		return err
	}
	return c.note(caches.Write{Object: obj, IsCreation: true})
}

func (c notingClient) Update(ctx context.Context, obj client.Object, opts ...client.UpdateOption) error {
	asked := (&client.UpdateOptions{}).ApplyOptions(opts)
	if err := c.Client.Update(ctx, obj, opts...); err != nil || !counts(asked, asked.DryRun) {
		return err
	}
	return c.note(caches.Write{Object: obj})
}

func (c notingClient) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	asked := (&client.PatchOptions{}).ApplyOptions(opts)
	if err := c.Client.Patch(ctx, obj, patch, opts...); err != nil || !counts(asked, asked.DryRun) {
		return err
	}
	return c.note(caches.Write{Object: obj})
}

func (c notingClient) Apply(ctx context.Context, obj runtime.ApplyConfiguration, opts ...client.ApplyOption) error {
	asked := (&client.ApplyOptions{}).ApplyOptions(opts)
	if err := c.Client.Apply(ctx, obj, opts...); err != nil || !counts(asked, asked.DryRun) {
		return err
	}
	return c.noteApplied(nil, obj)
}

func (c notingClient) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	asked := (&client.DeleteOptions{}).ApplyOptions(opts)
	write := func() error { return c.Client.Delete(ctx, obj, opts...) }
	if !counts(asked, asked.DryRun) {
		return write()
	}
	return c.writeBlindly(obj, write)
}

func (notingClient) DeleteAllOf(context.Context, client.Object, ...client.DeleteAllOfOption) error {
	return errors.New("controllerruntime: reads cannot wait for DeleteAllOf, so it is refused with " + enableField + "; use List and Delete")
}

func (c notingClient) Status() client.SubResourceWriter { return c.SubResource("status") }

func (c notingClient) SubResource(name string) client.SubResourceClient {
	return notingSubResource{c.Client.SubResource(name), c, name}
}

type notingSubResource struct {
	client.SubResourceClient
	parent notingClient
	name   string
}

func (s notingSubResource) Create(ctx context.Context, obj, body client.Object, opts ...client.SubResourceCreateOption) error {
	asked := (&client.SubResourceCreateOptions{}).ApplyOptions(opts)
	write := func() error { return s.SubResourceClient.Create(ctx, obj, body, opts...) }
	changesObject := s.name == "eviction" || s.name == "binding"
	if !changesObject || !counts(asked, asked.DryRun) {
		return write()
	}
	return s.parent.writeBlindly(obj, write)
}

func (s notingSubResource) Update(ctx context.Context, obj client.Object, opts ...client.SubResourceUpdateOption) error {
	asked := (&client.SubResourceUpdateOptions{}).ApplyOptions(opts)
	if err := s.SubResourceClient.Update(ctx, obj, opts...); err != nil || !counts(asked, asked.DryRun) {
		return err
	}
	return s.parent.note(caches.Write{Object: obj, Answer: asked.SubResourceBody})
}

func (s notingSubResource) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	asked := (&client.SubResourcePatchOptions{}).ApplyOptions(opts)
	if err := s.SubResourceClient.Patch(ctx, obj, patch, opts...); err != nil || !counts(asked, asked.DryRun) {
		return err
	}
	return s.parent.note(caches.Write{Object: obj, Answer: asked.SubResourceBody})
}

func (s notingSubResource) Apply(ctx context.Context, obj runtime.ApplyConfiguration, opts ...client.SubResourceApplyOption) error {
	asked := (&client.SubResourceApplyOptions{}).ApplyOpts(opts)
	var was client.Object
	if asked.SubResourceBody != nil {
		var err error
		was, err = asObject(obj)
		if err != nil {
			return err
		}
	}
	if err := s.SubResourceClient.Apply(ctx, obj, opts...); err != nil || !counts(asked, asked.DryRun) {
		return err
	}
	return s.parent.noteApplied(was, obj)
}
