package view

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"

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
	outputs, version, err := w.RenderVersion(ctx, primary)
	if err != nil || version == "" {
		return outputs, 0, err
	}
	narrow, err := strconv.ParseUint(version, 10, 64)
	if err != nil {
		return nil, 0, fmt.Errorf("the revision %s needs RenderVersion", version)
	}
	return outputs, narrow, nil
}

// RenderVersion is Render for any cluster: it gives the revision as a resourceVersion.
func (w *Worker[P, O]) RenderVersion(ctx context.Context, primary *P) ([]Output[O], string, error) {
	built := w.built.Load()
	if built == nil {
		return nil, "", ErrNotBuilt
	}
	data, head, err := marshal(primary)
	if err != nil {
		return nil, "", err
	}
	written, _ := strconv.ParseUint(head.ResourceVersion, 10, 64)
	if selected, err := w.selects(ctx, data, head, written); !selected {
		return nil, "", err
	}

	patient, cancel := context.WithTimeout(ctx, renderPatience)
	defer cancel()
	result, err := w.View.evaluateSelected(data, head, w.reads(patient, muxd.AtLeast(written)).find, built.absent)
	if muxd.IsRetryable(err) {
		result, err = w.View.evaluateSelected(data, head, w.reads(ctx, muxd.AnyRevision()).find, built.absent)
	}
	if err != nil || written == 0 {
		return result.Outputs, "", err
	}
	return result.Outputs, built.revision.After(written).String(), nil
}

// Preview renders the states of one primary during one request, and waits for no proof. It reads
// each lookup once, so the answer to a write seldom needs muxd again.
type Preview[P, O any] struct {
	view  *View[P, O]
	built *build
	held  *reads
}

// Preview fails with ErrNotBuilt while the view is not.
func (w *Worker[P, O]) Preview(ctx context.Context) (*Preview[P, O], error) {
	built := w.built.Load()
	if built == nil {
		return nil, ErrNotBuilt
	}
	return &Preview[P, O]{w.View, built, w.reads(ctx, muxd.AnyRevision())}, nil
}

// Render takes the JSON of a whole primary, and its revision if it has one.
//
// The related objects may be older than the primary. So if there are any, the resourceVersion comes
// just before the primary's change, and a watch from it gets what the view really made of that.
func (p *Preview[P, O]) Render(primary []byte, written uint64) (_ Result[O], resourceVersion string, _ error) {
	result, err := p.view.Evaluate(primary, p.held.find, p.built.absent)
	switch {
	case err != nil || written == 0:
		return result, "", err
	case len(p.held.started) > 0 && p.held.through < written:
		return result, p.built.revision.Before(written).String(), nil
	}
	return result, p.built.revision.After(written).String(), nil
}
