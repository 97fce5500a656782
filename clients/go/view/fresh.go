package view

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"

	muxd "muxd.example/go"
	"muxd.example/go/internal/revision"
)

// A fresh read of the view itself waits until all of every input is proved. What follows proves
// only the part that an answer depends on. The proofs are of the inputs, so all views share them.

// Each lookup is a request to the API server. Past this many, proving whole inputs is cheaper.
const maxFreshLookups = 8

// Fresh is one primary's outputs, from inputs that reflect every finished write.
type Fresh[O any] struct {
	Outputs []Output[O]
	// Primary is the primary's revision, and Newest the highest among the objects used.
	Primary, Newest uint64
	// Through is a revision that no finished write exceeds.
	Through uint64
}

// RenderFresh makes the outputs of the primary that the named output would come from. It returns
// nil if a fresh read of the view is the only way, or the cheaper one.
func (w *Worker[P, O]) RenderFresh(ctx context.Context, namespace, name string) (*Fresh[O], error) {
	built := w.built.Load()
	if built == nil || w.View.PrimaryName == nil {
		return nil, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	v, fresh := w.View, w.reads(ctx, muxd.Consistency{})
	named := Lookup{Namespace: namespace, Name: v.PrimaryName(name)}
	if named.Name == "" {
		return nil, nil
	}
	startLookups := func(primary []byte) bool {
		lookups, _ := v.lookups(primary)
		if len(lookups) > maxFreshLookups {
			return false
		}
		for _, lookup := range lookups {
			if !slices.Contains(built.absent, lookup.Input) {
				selection, _ := v.input(lookup.Input)
				fresh.start(selection, lookup)
			}
		}
		return true
	}

	// Each proof can take 100 ms. A primary rarely changes what it looks up, so begin them together.
	fresh.start(v.Primary, named)
	if v.Related != nil {
		if held, _ := w.reads(ctx, muxd.AnyRevision()).find(v.Primary, named); len(held) == 1 && !startLookups(held[0]) {
			return nil, nil
		}
	}
	primaries, err := fresh.find(v.Primary, named)
	switch {
	case err != nil:
		return nil, err
	case len(primaries) == 0:
		return &Fresh[O]{Through: fresh.through}, nil
	case len(primaries) > 1 || !startLookups(primaries[0]):
		return nil, nil
	}
	var head metav1.PartialObjectMetadata
	primary, decodeErr := fresh.newest, json.Unmarshal(primaries[0], &head)
	result, err := v.evaluateSelected(primaries[0], &head, fresh.find, built.absent)
	return &Fresh[O]{result.Outputs, primary, fresh.newest, fresh.through}, errors.Join(decodeErr, err)
}

// CatchUp waits until the view reflects, in one namespace or with "" in all, every write that has
// finished. It returns a resourceVersion from which on that is so.
func (w *Worker[P, O]) CatchUp(ctx context.Context, namespace string) (string, error) {
	if namespace == "" || w.View.PrimaryName == nil {
		return w.Reach(ctx, muxd.Consistency{})
	}
	for {
		at, err := w.Reach(ctx, muxd.AnyRevision())
		built, far := w.built.Load(), w.far.Load()
		if err != nil {
			return "", err
		} else if built == nil {
			return "", ErrNotBuilt
		}
		changed, err := w.Client.LastChange(ctx, w.View.dependencies(namespace, built.absent, far), revision.Of(at).Input)
		if err == nil && changed != 0 {
			at, err = w.Reach(ctx, muxd.AtLeastVersion(revision.Of(at).After(changed).String()))
		}
		// A primary that has just arrived may look further than any before it.
		if err != nil || w.far.Load() == far && w.built.Load() == built {
			return at, err
		}
	}
}

// Reach waits until the view can be read with a consistency, and returns its resourceVersion.
func (w *Worker[P, O]) Reach(ctx context.Context, consistency muxd.Consistency) (string, error) {
	options := muxd.ListOptions{Consistency: consistency, MetadataOnly: true, Limit: 1}
	listing, err := w.Client.List(ctx, muxd.Select("", w.View.Name()), options)
	if err != nil {
		return "", err
	}
	return listing.ResourceVersion(), nil
}

// farInputs are those in which some primary has looked beyond its own namespace. Nil is none.
type farInputs []string

func (f *farInputs) has(input string) bool { return f != nil && slices.Contains(*f, input) }

// noteReach must see a primary's lookups before muxd does.
func (w *Worker[P, O]) noteReach(primary []byte, lookups []Lookup) {
	if w.View.PrimaryName == nil || len(lookups) == 0 {
		return
	}
	own := nameOf(primary).Namespace
	for _, lookup := range lookups {
		if far := w.far.Load(); lookup.Namespace != own && !far.has(lookup.Input) {
			further := farInputs{lookup.Input}
			if far != nil {
				further = append(further, *far...)
			}
			w.far.Store(&further)
		}
	}
}

// dependencies are what the outputs in a namespace can come from.
func (v *View[P, O]) dependencies(namespace string, absent []string, far *farInputs) (selections []muxd.Selection) {
	for _, input := range v.inputs() {
		if !far.has(input.Resource) {
			input.Selection = narrow(input.Selection, Lookup{Namespace: namespace})
		}
		if !slices.Contains(absent, input.Resource) {
			selections = append(selections, input.Selection)
		}
	}
	return selections
}
