package viewrest

import (
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/dynamic"

	muxd "muxd.example/go"
	"muxd.example/go/view"
)

// Config describes one resource of a server. A *O must be an Object.
type Config[P, O any] struct {
	// Client reaches the server's sidecar.
	Client *muxd.Client
	// Scheme is the server's. New adds the kind, its list and its field selectors to it.
	Scheme *runtime.Scheme

	// Kind and Resource, the plural, are what the server calls the objects.
	Kind     schema.GroupVersionKind
	Resource string
	// EmptyList is a list of O.
	EmptyList              runtime.Object
	ShortNames, Categories []string

	// View derives the objects. New works on a copy, which it gives a private name.
	View *view.View[P, O]
	// Visible hides objects from callers whom the server has already authorized. Nil hides none.
	// It must depend on its arguments alone: a watch cannot learn of any other change.
	Visible func(caller user.Info, audience []string) bool
	Reads   Reads
	// Columns go between a table's Name and Age.
	Columns []Column[O]
	// Writes adds the write verbs. Nil leaves the resource read-only.
	Writes *Writes[P, O]

	// Log gets the view's problems. Nil means slog's default.
	Log *slog.Logger
}

// Reads says what a request without a resourceVersion must reflect.
type Reads int

const (
	// Fresh reads reflect every write that has finished, as kube-apiserver's do.
	Fresh Reads = iota
	// Cached reads take whatever muxd holds, as from an informer.
	Cached
	// AfterOwnWrites reads are cached, but reflect every write that this storage has answered.
	AfterOwnWrites
)

// Writes turns writes of an object into writes of its primary, which View.PrimaryName names. A *P
// must be a metav1.Object.
type Writes[P, O any] struct {
	// Cluster needs get, create, update and delete on the primary.
	Cluster dynamic.Interface
	// ToPrimary is the view in reverse. It changes the primary, which for a create has only its
	// name and namespace, so that the view would make the desired object of it. Errors are answered
	// with 422. Whatever it leaves alone is kept, even fields that a P lacks.
	ToPrimary func(desired *O, primary *P) field.ErrorList
	// Conflicts says whether a change of the primary makes the resourceVersions from before it
	// stale. Nil means that every change does. See BeyondStatus.
	Conflicts func(before, after *P) bool
}

// private returns the view as muxd is told of it.
func (c Config[P, O]) private() *view.View[P, O] {
	v := *c.View
	if v.Resource.Empty() {
		v.Resource = schema.GroupVersionResource{Group: "views." + c.Kind.Group, Version: c.Kind.Version, Resource: c.Resource}
		// Each served version is a view of its own, and muxd tells views apart by group and plural.
		if c.Kind.Version != "v1" {
			v.Resource.Group = c.Kind.Version + "." + v.Resource.Group
		}
	}
	v.Kind, v.Writable = c.Kind.Kind, c.Writes != nil
	return &v
}

func (c Config[P, O]) validate() error {
	if c.Client == nil || c.Scheme == nil || c.View == nil || c.EmptyList == nil || c.Kind.Group == "" {
		return errors.New("Client, Scheme, View, EmptyList and a Kind with a group are required")
	}
	private := c.private()
	problems := []error{private.Validate()}
	require := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	_, isObject := any(new(O)).(Object)
	require(isObject, "a %T is not a Kubernetes object", new(O))
	require(isListOf[O](c.EmptyList), "a %T is not a list of %T", c.EmptyList, *new(O))
	require(c.Resource != "" && c.Resource == strings.ToLower(c.Resource), "the Resource %q is not a lower-case plural", c.Resource)
	require(private.Resource.Group != c.Kind.Group, "the view cannot be in the group that the server serves: leave its Resource empty")
	require(c.Reads >= Fresh && c.Reads <= AfterOwnWrites, "Reads is %d, which means nothing", c.Reads)
	require(c.Reads != AfterOwnWrites || c.Writes != nil, "AfterOwnWrites needs Writes")
	for _, column := range c.Columns {
		require(column.Name != "" && column.Value != nil, "the column %q needs a Name and a Value", column.Name)
	}
	if c.Writes != nil {
		_, hasMetadata := any(new(P)).(metav1.Object)
		require(hasMetadata, "Writes needs a primary with ObjectMeta, which a %T lacks", new(P))
		require(c.Writes.Cluster != nil && c.Writes.ToPrimary != nil, "Writes needs Cluster and ToPrimary")
		require(c.View.PrimaryName != nil, "Writes needs the view's PrimaryName")
	}
	return errors.Join(problems...)
}

func isListOf[O any](list runtime.Object) bool {
	_, headErr := meta.ListAccessor(list)
	items, err := meta.GetItemsPtr(list)
	return headErr == nil && err == nil && reflect.TypeOf(items) == reflect.TypeFor[*[]O]()
}
