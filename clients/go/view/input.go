package view

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	muxd "muxd.example/go"
	"muxd.example/go/internal/selecting"
)

// Input is a resource whose objects decode as T. To look among the primaries themselves, spell
// its Resource as View.Primary does, and leave it out of View.Inputs.
type Input[T any] muxd.ViewInput

// AnyInput is an Input of any type.
type AnyInput interface{ definition() muxd.ViewInput }

func (i Input[T]) definition() muxd.ViewInput { return muxd.ViewInput(i) }

// Lookup picks objects of one input. An empty field matches everything.
type Lookup struct {
	Input string
	// Namespace is ignored for a cluster-scoped input.
	Namespace string
	Name      string
	Labels    labels.Selector
}

// Named looks up one object.
func (i Input[T]) Named(namespace, name string) Lookup {
	return Lookup{Input: i.Resource, Namespace: namespace, Name: name}
}

// Labeled looks up the objects that have all of these labels.
func (i Input[T]) Labeled(namespace string, set labels.Set) Lookup {
	return Lookup{Input: i.Resource, Namespace: namespace, Labels: labels.SelectorFromValidatedSet(set)}
}

func (l Lookup) selector() string {
	text, _ := selecting.Selection{Labels: l.Labels}.Texts()
	return text
}

// Related is what a primary's lookups found. Read it through an Input.
type Related struct {
	found  []found // One for each lookup.
	absent []string
}

type found struct {
	input   string
	objects [][]byte
}

// In returns what the lookups in this input found, each object once: in the order of the lookups,
// and within one, of "namespace/name".
func (i Input[T]) In(related Related) ([]*T, error) {
	var objects []*muxd.Object
	seen := map[string]bool{}
	for _, found := range related.found {
		if found.input != i.Resource {
			continue
		}
		for _, data := range found.objects {
			if !seen[string(data)] {
				seen[string(data)] = true
				objects = append(objects, &muxd.Object{Key: muxd.Key{Resource: i.Resource}, JSON: data})
			}
		}
	}
	return muxd.DecodeAll[T](objects)
}

// Absent reports whether the view is being built without this optional input.
func (i Input[T]) Absent(related Related) bool { return slices.Contains(related.absent, i.Resource) }
