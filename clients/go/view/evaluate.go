package view

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/json"

	muxd "muxd.example/go"
	"muxd.example/go/internal/selecting"
)

const maxLookups = 1000

// Finder returns the JSON of the objects that match both an input's selection and a lookup in it,
// in the order of "namespace/name".
type Finder func(muxd.Selection, Lookup) ([][]byte, error)

// Result is what a view makes of one primary.
type Result[O any] struct {
	Outputs []Output[O]
	// Failure is why the outputs are those of OnError, if they are.
	Failure error
}

// Evaluate takes one primary through the steps that muxd would, in this process. One that
// View.Primary does not select has no outputs. The outputs have no resourceVersion. It fails if find
// or OnError does.
func (v *View[P, O]) Evaluate(primary []byte, find Finder, absent []string) (Result[O], error) {
	var head metav1.PartialObjectMetadata
	if err := errors.Join(v.check(), json.Unmarshal(primary, &head)); err != nil {
		return Result[O]{}, err
	}
	if selected, err := selecting.Selection(v.Primary).Matches(primary); !selected {
		return Result[O]{}, err
	}
	return v.evaluateSelected(primary, &head, find, absent)
}

func (v *View[P, O]) evaluateSelected(primary []byte, head metav1.Object, find Finder, absent []string) (Result[O], error) {
	lookups, failure := v.lookups(primary)
	related := Related{found: make([]found, len(lookups)), absent: absent}
	for i, lookup := range lookups {
		if slices.Contains(absent, lookup.Input) {
			continue
		}
		selection, _ := v.input(lookup.Input)
		objects, err := find(selection, lookup)
		if err != nil {
			return Result[O]{}, err
		}
		related.found[i] = found{lookup.Input, objects}
	}

	if failure == nil {
		built, err := v.callBuild(primary, related)
		if failure = err; err == nil {
			var outputs []Output[O]
			if outputs, failure = v.complete(head, built); failure == nil {
				return Result[O]{Outputs: outputs}, nil
			}
		}
	}

	// As over the wire, OnError gets the message only.
	fallback, err := v.callOnError(primary, errors.New(describe(failure)))
	var outputs []Output[O]
	if err == nil {
		outputs, err = v.complete(head, fallback)
	}
	if err != nil {
		return Result[O]{}, fmt.Errorf("OnError failed for %s: %w", head.GetName(), err)
	}
	return Result[O]{outputs, failure}, nil
}

func (v *View[P, O]) lookups(primary []byte) ([]Lookup, error) {
	lookups, err := v.callRelated(primary)
	if len(lookups) > maxLookups {
		return nil, fmt.Errorf("related gave more than %d lookups", maxLookups)
	}
	for _, lookup := range lookups {
		if _, ok := v.input(lookup.Input); !ok {
			return nil, fmt.Errorf("related looks in %q, which is not an input", lookup.Input)
		}
		if _, err := labels.Parse(lookup.selector()); err != nil {
			return nil, fmt.Errorf("related gave an invalid label selector: %w", err)
		}
	}
	return lookups, err
}
