package viewrest

import (
	"context"
	"math"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"

	muxd "muxd.example/go"
	"muxd.example/go/internal/revision"
)

// How many objects to read at once, at least, in search of those that a caller may see.
const scanSize = 500

// Get reads from the view. Without a resourceVersion, it reflects every write that has finished.
func (s *Storage[P, O]) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	consistency, _, err := notOlderThan(options.ResourceVersion, muxd.Consistency{})
	if err != nil {
		return nil, err
	}
	object, _, err := s.find(ctx, name, consistency)
	if err != nil {
		return nil, err
	}
	return s.show(ctx, name, object)
}

// find returns an object or nil, whoever may see it, and the revision that it was read at.
func (s *Storage[P, O]) find(ctx context.Context, name string, consistency muxd.Consistency) (*muxd.Object, revision.View, error) {
	// Client.Get would report a missing view and a missing object alike.
	key := muxd.Key{Resource: s.Worker.View.Name(), Namespace: request.NamespaceValue(ctx), Name: name}
	found, err := s.Worker.Client.GetMany(ctx, []muxd.Key{key}, muxd.GetOptions{Consistency: consistency})
	if err != nil {
		return nil, revision.View{}, translateAtLeast(err)
	}
	return found.Objects[0], revision.Of(found.ResourceVersion()), nil
}

func (s *Storage[P, O]) show(ctx context.Context, name string, object *muxd.Object) (runtime.Object, error) {
	if object == nil || !s.sees(ctx, object.Audience) {
		return nil, apierrors.NewNotFound(s.GroupResource(), name)
	}
	return s.decode(object.JSON, object.ResourceVersion())
}

// List reads from the view, with the rules of kube-apiserver for resourceVersion and paging.
func (s *Storage[P, O]) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	return s.list(ctx, options, muxd.Consistency{})
}

// list takes the consistency for a request that has no resourceVersion.
func (s *Storage[P, O]) list(ctx context.Context, options *internalversion.ListOptions, unset muxd.Consistency) (runtime.Object, error) {
	consistency, at, err := notOlderThan(options.ResourceVersion, unset)
	if err != nil {
		return nil, err
	}
	limit, explain := int(min(max(options.Limit, 0), math.MaxInt32)), translateAtLeast
	switch match := options.ResourceVersionMatch; {
	case options.Continue != "" && at != "":
		return nil, apierrors.NewBadRequest("a resourceVersion cannot be combined with continue")
	case options.Continue != "":
		explain = translate
	case options.ResourceVersion == "0":
		limit = 0 // As from the watch cache.
	case at != "" && (match == metav1.ResourceVersionMatchExact || match == "" && limit > 0):
		consistency, explain = muxd.ExactlyVersion(at), translate
	}

	next := muxd.ListOptions{Consistency: consistency, Limit: limit, Continue: options.Continue}
	if s.Visible != nil && limit > 0 {
		next.Limit = max(limit+1, scanSize)
	}
	var items []runtime.Object
	var throughLast muxd.ListOptions // A request whose page ends on the last item.
	for ; ; explain = translate {
		page, err := s.Worker.Client.List(ctx, s.selections(ctx, options), next)
		if err != nil {
			return nil, explain(err)
		}
		for i, object := range page.Objects {
			if !s.sees(ctx, object.Audience) {
				continue
			}
			// A continue token names the object before it, and says that another follows. So both
			// must be visible.
			if limit > 0 && len(items) == limit {
				if page, err = s.Worker.Client.List(ctx, s.selections(ctx, options), throughLast); err != nil {
					return nil, translate(err)
				}
				return s.listOf(items, page)
			}
			item, err := s.decode(object.JSON, object.ResourceVersion())
			if err != nil {
				return nil, err
			}
			items = append(items, item)
			throughLast = muxd.ListOptions{Consistency: muxd.ExactlyVersion(page.ResourceVersion()), Limit: i + 1, Continue: next.Continue, MetadataOnly: true}
		}
		if page.Continue == "" || s.Visible == nil {
			return s.listOf(items, page)
		}
		next.Continue = page.Continue
	}
}

func (s *Storage[P, O]) listOf(items []runtime.Object, last *muxd.Listing) (runtime.Object, error) {
	list := s.NewList()
	head, err := meta.ListAccessor(list)
	if err != nil {
		return nil, err
	}
	head.SetResourceVersion(last.ResourceVersion())
	head.SetContinue(last.Continue)
	return list, meta.SetList(list, items)
}

func (s *Storage[P, O]) selections(ctx context.Context, options *internalversion.ListOptions) []muxd.Selection {
	selections := muxd.Select(request.NamespaceValue(ctx), s.Worker.View.Name())
	selections[0].Labels, selections[0].Fields = options.LabelSelector, options.FieldSelector
	return selections
}

// notOlderThan also returns the revision, if the resourceVersion names one.
func notOlderThan(resourceVersion string, unset muxd.Consistency) (muxd.Consistency, string, error) {
	at, err := parseRevision(resourceVersion)
	switch {
	case err != nil || resourceVersion == "":
		return unset, "", err
	case at.IsZero():
		return muxd.AnyRevision(), "", nil
	}
	return muxd.AtLeastVersion(at.String()), at.String(), nil
}
