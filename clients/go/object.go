package muxd

import (
	"fmt"
	"path"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"

	"muxd.example/go/muxdv1"
)

// Key names an object.
type Key struct {
	// Resource is the plural, followed by ".group" outside the core group. In a request, any
	// spelling that suits a Selection will do.
	Resource  string
	Namespace string
	Name      string
}

func (k Key) String() string { return path.Join(k.Resource, k.Namespace, k.Name) }

// Object is a Kubernetes object that has not been decoded. Those of a Mirror are shared: do not
// change them.
type Object struct {
	Key
	UID types.UID
	// Revision is that of the object's last change.
	Revision uint64
	JSON     []byte
	// Audience says who may see an object of a view.
	Audience []string
	// WideRevision stands in for a Revision that does not fit. See ResourceVersion.
	WideRevision string
}

// Decode returns an object as a T, such as corev1.Pod or unstructured.Unstructured. Each call
// makes a new value, which the caller may change.
func Decode[T any](object *Object) (*T, error) {
	value := new(T)
	if err := json.Unmarshal(object.JSON, value); err != nil {
		return nil, fmt.Errorf("muxd: decoding %s: %w", object.Key, err)
	}
	return value, nil
}

// DecodeAll is Decode for several objects.
func DecodeAll[T any](objects []*Object) ([]*T, error) {
	values := make([]*T, len(objects))
	for i, object := range objects {
		var err error
		if values[i], err = Decode[T](object); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// Resource is what a Selection's spelling resolved to. Until it is installed, only Name, Group
// and Plural are known.
type Resource struct {
	// Name is how keys refer to it.
	Name string
	schema.GroupVersionKind
	Plural     string
	Namespaced bool
}

func decodeResource(r *muxdv1.Resource) Resource {
	kind := schema.GroupVersionKind{Group: r.Group, Version: r.Version, Kind: r.Kind}
	return Resource{Name: r.Name, GroupVersionKind: kind, Plural: r.Plural, Namespaced: r.Namespaced}
}

func decodeObject(o *muxdv1.Object) *Object {
	return &Object{Key{o.Resource, o.Namespace, o.Name}, types.UID(o.Uid), o.Revision, o.Object, o.Audience, o.WideRevision}
}
