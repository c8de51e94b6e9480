package offboard

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/signals"
)

const requestTimeout = 30 * time.Second

// stored is a key's record as the server has it. Both fields are nil if there is none.
type stored struct {
	record *record
	object *corev1.ConfigMap
}

// isVolatile reports whether t's record is kept in memory only. mu is held.
func (o *offboarder[K]) isVolatile(t *tenant[K]) bool {
	return o.opts.Records == nil || o.damaged[t.name]
}

func (o *offboarder[K]) request(ctx context.Context, send func(context.Context) error) error {
	select {
	case o.requests <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-o.requests }()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return send(ctx)
}

func (o *offboarder[K]) load(ctx context.Context, t *tenant[K]) (found stored, err error) {
	o.mu.Lock()
	inMemory, volatile := t.record, o.isVolatile(t)
	o.mu.Unlock()
	if volatile {
		return stored{record: inMemory}, nil
	}
	err = o.request(ctx, func(ctx context.Context) (err error) {
		found.object, err = o.opts.Records.Get(ctx, t.name, metav1.GetOptions{})
		return err
	})
	switch {
	case apierrors.IsNotFound(err):
		found.object = nil
	case err != nil:
		return found, fmt.Errorf("read its record: %w", err)
	default:
		if _, found.record, err = decode[K](found.object, o.opts.Name); err != nil {
			o.noteDamage(t.name, err)
			return o.load(ctx, t)
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	t.record = found.record
	return found, nil
}

// save erases the record for a nil next. It fails if the record has changed since old.
func (o *offboarder[K]) save(ctx context.Context, t *tenant[K], old stored, next *record) error {
	o.mu.Lock()
	volatile := o.isVolatile(t)
	o.mu.Unlock()
	if !volatile {
		if err := o.request(ctx, func(ctx context.Context) error { return o.write(ctx, t.key, old.object, next) }); err != nil {
			return fmt.Errorf("write its record: %w", err)
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	t.setRecord(next)
	return nil
}

func (o *offboarder[K]) write(ctx context.Context, key K, old *corev1.ConfigMap, next *record) (err error) {
	object := &corev1.ConfigMap{}
	if old != nil {
		object = old.DeepCopy()
	}
	switch {
	case next == nil && old == nil:
	case next == nil:
		err = o.opts.Records.Delete(ctx, old.Name, *metav1.NewRVDeletionPrecondition(old.ResourceVersion))
	default:
		if err = encode(object, o.opts.Name, key, next); err == nil && old == nil {
			_, err = o.opts.Records.Create(ctx, object, metav1.CreateOptions{})
		} else if err == nil {
			_, err = o.opts.Records.Update(ctx, object, metav1.UpdateOptions{})
		}
	}
	return err
}

func (t *tenant[K]) setRecord(r *record) {
	if !t.held && !t.wanted && t.record != nil && t.record.state != serving && r != nil && r.state == serving {
		t.left, t.seen = "", nil // its holder has seen it return, which this replica's source has yet to
	}
	if t.record = r; r == nil { // or it would grow with every version
		t.seen = slices.DeleteFunc(t.seen, func(version string) bool { return version != t.version })
	}
}

// noteDamage takes nil for a record that is mended or gone.
func (o *offboarder[K]) noteDamage(name string, err error) {
	o.mu.Lock()
	if delete(o.damaged, name); err != nil {
		o.damaged[name] = true
	}
	o.mu.Unlock()
	o.report("record "+name, err)
}

// inherit returns the versions that are on record before the source begins.
func (o *offboarder[K]) inherit() map[K]string {
	o.mu.Lock()
	defer o.mu.Unlock()
	versions := map[K]string{}
	for key, t := range o.tenants {
		if t.record != nil {
			versions[key], t.seen = t.record.version, []string{t.record.version}
		}
	}
	return versions
}

// A recordWatch is the listwatch.Sink for the records of all replicas.
type recordWatch[K comparable] struct {
	*offboarder[K]
	listed chan struct{}
}

func (w *recordWatch[K]) Keep(obj runtime.Object) *corev1.ConfigMap { return obj.(*corev1.ConfigMap) }
func (w *recordWatch[K]) Trouble(err error)                         { w.report("records", err) }

func (w *recordWatch[K]) Watching() {
	if w.report("records", nil); !signals.IsClosed(w.listed) {
		close(w.listed)
	}
}

func (w *recordWatch[K]) Put(obj runtime.Object) {
	object := w.Keep(obj)
	if object.Labels[labelGroup] != w.opts.Name { // a fake watch ignores the selector
		return
	}
	key, found, err := decode[K](object, w.opts.Name)
	if w.noteDamage(object.Name, err); err == nil {
		w.change(key, func(t *tenant[K]) { t.setRecord(found) })
	} else {
		w.forget(object.Name)
	}
}

func (w *recordWatch[K]) Delete(obj runtime.Object) {
	w.noteDamage(w.Keep(obj).Name, nil)
	w.forget(w.Keep(obj).Name)
}

func (w *recordWatch[K]) forget(name string) {
	w.mu.Lock()
	known := w.byName[name]
	w.mu.Unlock()
	if known != nil {
		w.change(known.key, func(t *tenant[K]) { t.setRecord(nil) })
	}
}

func (w *recordWatch[K]) Replace(list []*corev1.ConfigMap) {
	w.mu.Lock()
	gone := maps.Clone(w.damaged)
	for name, t := range w.byName {
		gone[name] = gone[name] || t.record != nil
	}
	w.mu.Unlock()
	for _, object := range list {
		delete(gone, object.Name)
		w.Put(object)
	}
	for name, existed := range gone {
		if existed {
			w.Delete(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}})
		}
	}
}
