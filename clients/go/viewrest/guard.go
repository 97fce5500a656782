package viewrest

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"muxd.example/go/internal/revision"
)

// Guard wraps a hand-written storage, and answers 410 to the resourceVersions of a view. Ship it
// one release before the view. Without it, a client that moves from a new replica to an old one
// asks for a revision far in the future, and its watch stays silent for good. It needs no muxd.
// It has only the read verbs: see GuardStorage.
type Guard struct{ Reader }

// Get refuses a view's resourceVersion.
func (g Guard) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	if err := g.check(ctx, options.ResourceVersion); err != nil {
		return nil, err
	}
	return g.Reader.Get(ctx, name, options)
}

// List refuses a view's resourceVersion.
func (g Guard) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	if err := g.check(ctx, options.ResourceVersion); err != nil {
		return nil, err
	}
	return g.Reader.List(ctx, options)
}

// Watch refuses with an event, since client-go's RetryWatcher repeats a request that gets HTTP 410.
func (g Guard) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	err := g.check(ctx, options.ResourceVersion)
	if refusal, ok := err.(*apierrors.StatusError); ok && apierrors.IsResourceExpired(err) {
		events := make(chan watch.Event, 1)
		events <- watch.Event{Type: watch.Error, Object: &refusal.ErrStatus}
		close(events)
		return watch.NewProxyWatcher(events), nil
	} else if err != nil {
		return nil, err
	}
	return g.Reader.Watch(ctx, options)
}

// check compares with the storage's own revision, since a cluster's can have many digits as well.
// A view's has eight more, so asking for four tells them apart with room on both sides.
func (g Guard) check(ctx context.Context, resourceVersion string) error {
	if given, err := revision.Parse(resourceVersion); err != nil || given.Input == 0 {
		return nil
	}
	list, err := g.Reader.List(ctx, &internalversion.ListOptions{
		LabelSelector: labels.Everything(), FieldSelector: fields.Everything(), Limit: 1,
	})
	if err != nil {
		return err
	}
	head, err := meta.ListAccessor(list)
	if err != nil {
		return err
	}
	if len(revision.Of(resourceVersion).String()) < len(head.GetResourceVersion())+4 {
		return nil
	}
	return apierrors.NewResourceExpired(fmt.Sprintf("resourceVersion %s is from another release of this server", resourceVersion))
}
