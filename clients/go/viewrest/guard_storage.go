package viewrest

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/rest"

	"muxd.example/go/internal/revision"
)

// Guardable is a hand-written storage that can be read and watched.
type Guardable interface {
	rest.Storage
	rest.Scoper
	Reader
}

// GuardStorage is Guard for a whole storage. The result has the same verbs, names and kind.
// If the kind is neither the name of the Go type nor set by New, the storage must be a
// rest.GroupVersionKindProvider. A rest.NamedCreater, as for a subresource, needs no guard.
func GuardStorage(storage Guardable) rest.Storage {
	g := guarded{Guard{storage}, storage, resetting(schema.GroupVersion{})}
	if strategy, ok := storage.(rest.ResetFieldsStrategy); ok {
		g.ResetFieldsStrategy = strategy
	}
	creater, creates := storage.(rest.Creater)
	updater, updates := storage.(rest.Updater)
	deleter, deletes := storage.(rest.GracefulDeleter)
	collector, collects := storage.(rest.CollectionDeleter)
	c, u, d, all := creating{creater}, updating{updater}, deleting{deleter}, collecting{g.Guard, collector}

	// The server finds the verbs by type assertion, so each set of them needs a type.
	switch [...]bool{creates, updates, deletes, collects} {
	case [...]bool{false, false, false, true}:
		return struct {
			guarded
			collecting
		}{g, all}
	case [...]bool{false, false, true, false}:
		return struct {
			guarded
			deleting
		}{g, d}
	case [...]bool{false, false, true, true}:
		return struct {
			guarded
			deleting
			collecting
		}{g, d, all}
	case [...]bool{false, true, false, false}:
		return struct {
			guarded
			updating
		}{g, u}
	case [...]bool{false, true, false, true}:
		return struct {
			guarded
			updating
			collecting
		}{g, u, all}
	case [...]bool{false, true, true, false}:
		return struct {
			guarded
			updating
			deleting
		}{g, u, d}
	case [...]bool{false, true, true, true}:
		return struct {
			guarded
			updating
			deleting
			collecting
		}{g, u, d, all}
	case [...]bool{true, false, false, false}:
		return struct {
			guarded
			creating
		}{g, c}
	case [...]bool{true, false, false, true}:
		return struct {
			guarded
			creating
			collecting
		}{g, c, all}
	case [...]bool{true, false, true, false}:
		return struct {
			guarded
			creating
			deleting
		}{g, c, d}
	case [...]bool{true, false, true, true}:
		return struct {
			guarded
			creating
			deleting
			collecting
		}{g, c, d, all}
	case [...]bool{true, true, false, false}:
		return struct {
			guarded
			creating
			updating
		}{g, c, u}
	case [...]bool{true, true, false, true}:
		return struct {
			guarded
			creating
			updating
			collecting
		}{g, c, u, all}
	case [...]bool{true, true, true, false}:
		return struct {
			guarded
			creating
			updating
			deleting
		}{g, c, u, d}
	case [...]bool{true, true, true, true}:
		return struct {
			guarded
			creating
			updating
			deleting
			collecting
		}{g, c, u, d, all}
	}
	return g
}

type guarded struct {
	Guard
	storage Guardable
	rest.ResetFieldsStrategy
}

func (g guarded) New() runtime.Object { return g.storage.New() }

func (g guarded) Destroy() { g.storage.Destroy() }

func (g guarded) NamespaceScoped() bool { return g.storage.NamespaceScoped() }

func (g guarded) GetSingularName() string {
	if provider, ok := g.storage.(rest.SingularNameProvider); ok {
		return provider.GetSingularName()
	}
	return strings.ToLower(g.GroupVersionKind(schema.GroupVersion{}).Kind)
}

func (g guarded) ShortNames() []string {
	if provider, ok := g.storage.(rest.ShortNamesProvider); ok {
		return provider.ShortNames()
	}
	return nil
}

func (g guarded) Categories() []string {
	if provider, ok := g.storage.(rest.CategoriesProvider); ok {
		return provider.Categories()
	}
	return nil
}

// GroupVersionKind falls back on the name of the Go type, as a scheme does.
func (g guarded) GroupVersionKind(version schema.GroupVersion) schema.GroupVersionKind {
	if provider, ok := g.storage.(rest.GroupVersionKindProvider); ok {
		return provider.GroupVersionKind(version)
	}
	object := g.New()
	return version.WithKind(cmp.Or(object.GetObjectKind().GroupVersionKind().Kind, reflect.TypeOf(object).Elem().Name()))
}

type creating struct{ creater rest.Creater }

func (c creating) Create(ctx context.Context, object runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	return c.creater.Create(ctx, object, admit, options)
}

type deleting struct{ rest.GracefulDeleter }

type updating struct{ updater rest.Updater }

func (u updating) Update(ctx context.Context, name string, change rest.UpdatedObjectInfo, admitCreate rest.ValidateObjectFunc, admit rest.ValidateObjectUpdateFunc, mayCreate bool, options *metav1.UpdateOptions) (runtime.Object, bool, error) {
	return u.updater.Update(ctx, name, rest.WrapUpdatedObjectInfo(change, refuseWide), admitCreate, admit, mayCreate, options)
}

// refuseWide gives the 409 that the API server gives a view's resourceVersion, if it can parse it.
func refuseWide(_ context.Context, desired, _ runtime.Object) (runtime.Object, error) {
	object, err := meta.Accessor(desired)
	if err != nil {
		return nil, err
	}
	version := object.GetResourceVersion()
	if _, err := strconv.ParseUint(version, 10, 64); err != nil && !revision.Of(version).IsZero() {
		return nil, apierrors.NewConflict(schema.GroupResource{}, object.GetName(), fmt.Errorf("resourceVersion %s is from another release of this server", version))
	}
	return desired, nil
}

type collecting struct {
	guard     Guard
	collector rest.CollectionDeleter
}

func (c collecting) DeleteCollection(ctx context.Context, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions, selection *internalversion.ListOptions) (runtime.Object, error) {
	if selection != nil {
		if err := c.guard.check(ctx, selection.ResourceVersion); err != nil {
			return nil, err
		}
	}
	return c.collector.DeleteCollection(ctx, admit, options, selection)
}
