package viewrest

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	muxd "muxd.example/go"
	"muxd.example/go/view"
)

// REST is a whole storage. With Writes, it is a rest.StandardStorage too.
type REST interface {
	rest.Storage
	Reader
	// GroupResource is what it is to be installed as.
	GroupResource() schema.GroupResource
	// Condition is that of its view. Served is set only if reads of the configured kind work.
	Condition() view.Condition
}

// New makes a storage and starts its worker, which runs until the server destroys the storage. It
// does not wait for muxd: until the view is built, requests get 503.
func New[P, O any](c Config[P, O]) (REST, error) {
	if err := c.validate(); err != nil {
		return nil, fmt.Errorf("viewrest: %s: %w", c.Resource, err)
	}
	worker := &view.Worker[P, O]{Client: c.Client, View: c.private(), Log: c.Log}
	list := c.EmptyList.DeepCopyObject()
	listKind := c.Kind.GroupVersion().WithKind(c.Kind.Kind + "List")
	list.GetObjectKind().SetGroupVersionKind(listKind)
	r := &readable[P, O]{config: c, Storage: &Storage[P, O]{
		Worker: worker, Kind: c.Kind, Resource: c.Resource, EmptyList: list, Visible: c.Visible,
	}}
	metav1.AddToGroupVersion(c.Scheme, c.Kind.GroupVersion())
	if err := errors.Join(
		addKind(c.Scheme, c.Kind, r.New()),
		addKind(c.Scheme, listKind, list),
		addFieldSelectors(c.Scheme, c.Kind, c.View.SelectableFields),
	); err != nil {
		return nil, fmt.Errorf("viewrest: %s: %w", c.Resource, err)
	}

	var storage REST = r
	if c.Writes != nil {
		keepSystemFields(worker.View)
		storage = &writable[P, O]{readable: r, Writes: *c.Writes, ResetFieldsStrategy: resetting(c.Kind.GroupVersion(), "status")}
	}
	// Not the server's context: requests that are being drained still need the worker.
	r.life, r.stop = context.WithCancel(context.Background())
	go worker.Run(r.life) // It logs why it ends, and its condition says so too.
	return storage, nil
}

// readable adds the choice of Reads to a Storage.
type readable[P, O any] struct {
	*Storage[P, O]
	config Config[P, O]
	life   context.Context
	stop   context.CancelFunc

	own       ownWrites
	regaining atomic.Bool
}

var _ interface {
	rest.GroupVersionKindProvider
	rest.ShortNamesProvider
	rest.CategoriesProvider
} = (*readable[any, any])(nil)

func (r *readable[P, O]) Destroy() { r.stop() }

func (r *readable[P, O]) ShortNames() []string { return r.config.ShortNames }

func (r *readable[P, O]) Categories() []string { return r.config.Categories }

func (r *readable[P, O]) GroupVersionKind(schema.GroupVersion) schema.GroupVersionKind { return r.Kind }

func (r *readable[P, O]) Condition() view.Condition {
	condition := r.Worker.Condition()
	condition.Served = condition.Served && (condition.State == muxd.SourceLive || r.config.Reads != Fresh)
	return condition
}

func (r *readable[P, O]) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	if options.ResourceVersion != "" {
		return r.Storage.Get(ctx, name, options)
	}
	find := r.findAfterOwnWrites // Cached reads have noted none.
	if r.config.Reads == Fresh {
		find = r.findFresh
	}
	object, err := find(ctx, name)
	if err != nil {
		return nil, err
	}
	return r.show(ctx, name, object)
}

func (r *readable[P, O]) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	unset, err := r.consistency(ctx, options, r.config.Reads)
	if err != nil {
		return nil, err
	}
	return r.list(ctx, options, unset)
}

// Watch says 429 where a Storage says 503, if the caller has a place to resume from. Informers then
// try again from there, as with a kube-apiserver whose cache is starting, and do not relist.
func (r *readable[P, O]) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	unset, err := r.consistency(ctx, options, r.config.Reads)
	if err != nil {
		return nil, err
	}
	return r.watch(ctx, options, unset, func(err *apierrors.StatusError) *apierrors.StatusError {
		if apierrors.IsServiceUnavailable(err) {
			return apierrors.NewTooManyRequests(err.Error(), 1)
		}
		return err
	})
}

// consistency waits until the view can be listed as asked, if the request leaves that open.
func (r *readable[P, O]) consistency(ctx context.Context, options *internalversion.ListOptions, reads Reads) (muxd.Consistency, error) {
	namespace := request.NamespaceValue(ctx)
	switch {
	case options.ResourceVersion != "" || options.Continue != "":
		return muxd.Consistency{}, nil
	case reads != Fresh:
		return r.afterOwnWrites(ctx, namespace)
	}
	at, err := r.Worker.CatchUp(ctx, namespace)
	if err != nil {
		return muxd.Consistency{}, translateAtLeast(err)
	}
	return muxd.AtLeastVersion(at), nil
}
