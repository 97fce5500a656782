// Package viewrest serves a muxd view from a server built on k8s.io/apiserver.
//
// New makes a whole storage. For write verbs of your own, embed Storage, which has the read verbs,
// and use its GetLive, CheckPreconditions, CheckSelected and Render.
package viewrest

import (
	"context"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	muxd "muxd.example/go"
	"muxd.example/go/view"
)

// Object is a pointer to a Kubernetes type.
type Object interface {
	runtime.Object
	metav1.Object
}

// Reader is the read half of a storage.
type Reader interface {
	rest.Getter
	rest.Lister
	rest.Watcher
}

// Storage presents a view under the server's own names. A *O must be an Object, and for the
// write aids, so must a *P.
type Storage[P, O any] struct {
	// Worker must be run by the caller. Until it has built the view, requests get 503.
	Worker *view.Worker[P, O]
	// Kind and Resource are what the server calls the objects. The view's own group is private.
	Kind     schema.GroupVersionKind
	Resource string
	// EmptyList is a list of O.
	EmptyList runtime.Object
	// Visible hides objects from callers whom the server has already authorized. Nil hides none.
	// It must depend on its arguments alone: a watch cannot learn of any other change.
	Visible func(caller user.Info, audience []string) bool
	// ReadPrimary fetches the primary of the named output from the API server, for GetLive.
	ReadPrimary func(ctx context.Context, namespace, name string) (*P, error)
}

var _ interface {
	Reader
	rest.Storage
	rest.Scoper
	rest.SingularNameProvider
} = (*Storage[any, any])(nil)

// New returns an empty object.
func (s *Storage[P, O]) New() runtime.Object { return s.present(new(O), "") }

// NewList returns an empty list.
func (s *Storage[P, O]) NewList() runtime.Object { return s.EmptyList.DeepCopyObject() }

// Destroy does nothing: the worker and its client are the caller's.
func (s *Storage[P, O]) Destroy() {}

// NamespaceScoped follows the view.
func (s *Storage[P, O]) NamespaceScoped() bool { return !s.Worker.View.ClusterScoped }

// GetSingularName is the kind in lower case.
func (s *Storage[P, O]) GetSingularName() string { return strings.ToLower(s.Kind.Kind) }

// ConvertToTable gives each object's name and creation time.
func (s *Storage[P, O]) ConvertToTable(ctx context.Context, object, options runtime.Object) (*metav1.Table, error) {
	return rest.NewDefaultTableConvertor(s.GroupResource()).ConvertToTable(ctx, object, options)
}

// GroupResource names the resource in errors.
func (s *Storage[P, O]) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: s.Kind.Group, Resource: s.Resource}
}

func (s *Storage[P, O]) decode(data []byte, resourceVersion string) (Object, error) {
	value, err := muxd.Decode[O](&muxd.Object{Key: muxd.Key{Resource: s.Worker.View.Name()}, JSON: data})
	if err != nil {
		return nil, err
	}
	return s.present(value, resourceVersion), nil
}

func (s *Storage[P, O]) present(value *O, resourceVersion string) Object {
	object := any(value).(Object)
	object.GetObjectKind().SetGroupVersionKind(s.Kind)
	if resourceVersion != "" {
		object.SetResourceVersion(resourceVersion)
	}
	return object
}

// sees hides everything from a caller who is unknown, unless nothing is ever hidden.
func (s *Storage[P, O]) sees(ctx context.Context, audience []string) bool {
	if s.Visible == nil {
		return true
	}
	caller, ok := request.UserFrom(ctx)
	return ok && s.Visible(caller, audience)
}
