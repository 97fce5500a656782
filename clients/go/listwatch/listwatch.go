// Package listwatch serves one resource from muxd in the shapes that client-go expects: a
// cache.ListerWatcher for informers, and a watch.Interface.
package listwatch

import (
	"context"
	"math"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	muxd "muxd.example/go"
)

// Object is a pointer to a Kubernetes type, such as *corev1.Pod or *unstructured.Unstructured.
type Object[T any] interface {
	*T
	runtime.Object
	metav1.Object
}

// ListWatch is a cache.ListerWatcher and a cache.ListerWatcherWithContext. It reads
// metav1.ListOptions as kube-apiserver does, and their selectors narrow its own.
type ListWatch struct {
	client       *muxd.Client
	selection    muxd.Selection
	metadataOnly bool
	decode       func(*muxd.Object) (object, error)
	empty        func() object
}

type object interface {
	runtime.Object
	metav1.Object
}

// New serves a selection as values of *T. For metav1.PartialObjectMetadata, only metadata travels.
func New[T any, P Object[T]](client *muxd.Client, selection muxd.Selection) *ListWatch {
	_, metadataOnly := any(P(nil)).(*metav1.PartialObjectMetadata)
	return &ListWatch{
		client:       client,
		selection:    selection,
		metadataOnly: metadataOnly,
		decode: func(o *muxd.Object) (object, error) {
			value, err := muxd.Decode[T](o)
			return P(value), err
		},
		empty: func() object { return P(new(T)) },
	}
}

// ListWithContext returns a list whose items meta.ExtractList can read.
func (lw *ListWatch) ListWithContext(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	options.Watch = false
	selections, revision, err := lw.parse(options)
	if err != nil {
		return nil, err
	}
	request := muxd.ListOptions{
		Order:        muxd.RevisionOrder,
		MetadataOnly: lw.metadataOnly,
		Limit:        int(min(max(options.Limit, 0), math.MaxInt32)),
		Continue:     options.Continue,
	}
	switch match := options.ResourceVersionMatch; {
	case options.Continue != "" && !revision.IsZero():
		return nil, apierrors.NewBadRequest("a resourceVersion cannot be combined with continue")
	case options.Continue != "" || options.ResourceVersion == "":
	case revision.IsZero():
		// Like the watch cache, ignore the limit: a page token could expire, and gains nothing.
		request.Consistency, request.Limit = muxd.AnyRevision(), 0
	case match == metav1.ResourceVersionMatchExact || match == "" && options.Limit > 0:
		request.Consistency = muxd.ExactlyVersion(revision.String())
	default:
		request.Consistency = muxd.AtLeastVersion(revision.String())
	}

	listing, err := lw.client.List(ctx, selections, request)
	if err != nil {
		return nil, err
	}
	list := &internalversion.List{Items: make([]runtime.Object, len(listing.Objects))}
	list.ResourceVersion, list.Continue = listing.ResourceVersion(), listing.Continue
	for i, object := range listing.Objects {
		if list.Items[i], err = lw.decode(object); err != nil {
			return nil, err
		}
	}
	return list, nil
}

// List is ListWithContext, without a context.
func (lw *ListWatch) List(options metav1.ListOptions) (runtime.Object, error) {
	return lw.ListWithContext(context.Background(), options)
}

// Watch is WatchWithContext, without a context.
func (lw *ListWatch) Watch(options metav1.ListOptions) (watch.Interface, error) {
	return lw.WatchWithContext(context.Background(), options)
}
