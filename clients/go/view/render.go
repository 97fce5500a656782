package view

import (
	"context"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	muxd "muxd.example/go"
)

// renderPatience is how long a Render waits for its inputs to reach the primary's revision.
const renderPatience = time.Second

// ErrNotBuilt means that muxd is away, or has not built the view yet.
var ErrNotBuilt error = &muxd.Error{Code: codes.Unavailable, Message: "the view is not built"}

// Render makes the outputs of a primary that the view may not have seen, or never will. It also
// returns their revision, which is zero for a primary that has none, as after a dry-run create.
//
// A primary that View.Primary does not select has no outputs. If a P drops a field that is selected
// by, Render waits for muxd to see the primary, and asks it.
//
// Related objects are read at the primary's revision or later. If that takes over a second, they
// are whatever muxd holds: a stalled input should not fail a write that has already happened.
func (w *Worker[P, O]) Render(ctx context.Context, primary *P) ([]Output[O], uint64, error) {
	built := w.built.Load()
	if built == nil {
		return nil, 0, ErrNotBuilt
	}
	data, head, err := marshal(primary)
	if err != nil {
		return nil, 0, err
	}
	revision, _ := strconv.ParseUint(head.ResourceVersion, 10, 64)
	if selected, err := w.selects(ctx, data, head, revision); !selected {
		return nil, 0, err
	}

	patient, cancel := context.WithTimeout(ctx, renderPatience)
	defer cancel()
	result, err := w.View.evaluateSelected(data, head, w.finder(patient, muxd.AtLeast(revision)), built.AbsentInputs)
	if muxd.IsRetryable(err) {
		result, err = w.View.evaluateSelected(data, head, w.finder(ctx, muxd.AnyRevision()), built.AbsentInputs)
	}
	if err != nil || revision == 0 {
		return result.Outputs, 0, err
	}
	return result.Outputs, whole(revision, built.Revision), nil
}

func (w *Worker[P, O]) finder(ctx context.Context, consistency muxd.Consistency) Finder {
	return func(selection muxd.Selection, lookup Lookup) ([][]byte, error) {
		listing, err := w.Client.List(ctx, []muxd.Selection{narrow(selection, lookup)}, muxd.ListOptions{Consistency: consistency})
		if err != nil {
			return nil, err
		}
		var objects [][]byte
		for _, o := range listing.Objects {
			if lookup.Namespace == "" || o.Namespace == "" || o.Namespace == lookup.Namespace {
				objects = append(objects, o.JSON)
			}
		}
		return objects, nil
	}
}

// narrow never widens: a lookup outside the input's namespaces is left for the caller to filter.
func narrow(s muxd.Selection, lookup Lookup) muxd.Selection {
	if lookup.Namespace != "" && (len(s.Namespaces) == 0 || slices.Contains(s.Namespaces, lookup.Namespace)) {
		s.Namespaces = []string{lookup.Namespace}
	}
	if lookup.Name != "" {
		name := fields.OneTermEqualSelector("metadata.name", lookup.Name)
		if s.Fields == nil || s.Fields.Empty() {
			s.Fields = name
		} else {
			s.Fields = fields.AndSelectors(s.Fields, name)
		}
	}
	requirements, _ := labels.ParseToRequirements(lookup.selector()) // Evaluate has checked it.
	if s.Labels == nil {
		s.Labels = labels.Everything()
	}
	s.Labels = s.Labels.Add(requirements...)
	return s
}
