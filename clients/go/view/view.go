// Package view defines a resource that muxd derives from others, and runs its functions.
//
// muxd does the watching, the ordering and the join. A View says only what each primary object
// depends on, and what to make of it.
package view

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	muxd "muxd.example/go"
)

// View derives objects of type O from primaries of type P. Both are structs that JSON can carry.
//
// Its functions must be pure, since every replica has to reach the same outputs, and safe for
// concurrent use. A panic in one counts as an error.
type View[P, O any] struct {
	// Resource needs a group with a dot, and cannot be a real resource, aggregated ones included.
	// viewrest.New fills in Resource, Kind and Writable.
	Resource      schema.GroupVersionResource
	Kind          string
	ClusterScoped bool
	// CodeVersion must change with the functions or the selections, so that no client mixes outputs.
	CodeVersion string
	Primary     muxd.Selection
	Inputs      []AnyInput
	// Writable sends a primary's outputs again whenever it changes, even if they do not. That is
	// what lets a write's resourceVersion be checked against the primary's.
	Writable bool
	// SelectableFields are paths of scalars that field selectors may use, such as "status.phase".
	SelectableFields []string

	// PrimaryName gives the name of the primary that an output of this name would come from. It
	// promises that outputs are named so, and stay in their primary's namespace. Any other is a
	// failure. With it, a fresh read need not prove the whole view. Nil promises nothing.
	PrimaryName func(name string) string
	// Related says which objects Build needs. Nil means none.
	Related func(primary *P) ([]Lookup, error)
	// Build usually returns one output. None hides the primary.
	Build func(primary *P, related Related) ([]Output[O], error)
	// OnError stands in for a Build that failed. It is required, or a failure would look like a
	// deletion. Of a primary that does not decode as a P, it gets only the metadata.
	OnError func(primary *P, err error) []Output[O]
}

// Output is one object of a view. It needs a name. muxd sets its apiVersion, kind and
// resourceVersion, and where they are missing, its namespace, UID and creationTimestamp.
type Output[O any] struct {
	Object *O
	// Audience says who may see it. It counts as part of the object, but is not in its JSON.
	Audience []string
}

// One is the result of a function that has a single output.
func One[O any](object *O, audience ...string) []Output[O] {
	return []Output[O]{{object, audience}}
}

// Name is how requests to muxd spell the view.
func (v *View[P, O]) Name() string { return v.Resource.GroupResource().String() }

// input finds an input, or the primary, by the spelling that lookups use.
func (v *View[P, O]) input(resource string) (muxd.Selection, bool) {
	for _, input := range v.Inputs {
		if selection := input.definition().Selection; selection.Resource == resource {
			return selection, true
		}
	}
	return v.Primary, resource == v.Primary.Resource
}

func (v *View[P, O]) definition() muxd.ViewDefinition {
	definition := muxd.ViewDefinition{
		Resource:         v.Resource,
		Kind:             v.Kind,
		ClusterScoped:    v.ClusterScoped,
		CodeVersion:      v.CodeVersion,
		Primary:          v.Primary,
		Writable:         v.Writable,
		SelectableFields: v.SelectableFields,
		WideRevisions:    true,
	}
	for _, input := range v.Inputs {
		definition.Inputs = append(definition.Inputs, input.definition())
	}
	return definition
}
