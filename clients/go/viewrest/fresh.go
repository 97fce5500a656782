package viewrest

import (
	"bytes"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/json"

	muxd "muxd.example/go"
	"muxd.example/go/internal/revision"
	"muxd.example/go/view"
)

// findFresh renders the object from fresh inputs, and so need not wait until the view has it.
func (r *readable[P, O]) findFresh(ctx context.Context, name string) (*muxd.Object, error) {
	fresh, err := r.Worker.RenderFresh(ctx, keyOf(ctx, name).Namespace, name)
	if err != nil {
		return nil, translate(err)
	}
	if fresh == nil {
		object, _, err := r.find(ctx, name, muxd.Consistency{})
		return object, err
	}
	held, at, err := r.find(ctx, name, muxd.AnyRevision())
	if err != nil || at.Input >= fresh.Through {
		return held, err
	}
	output := r.pick(ctx, fresh.Outputs, name, "")
	if output == nil {
		return nil, nil
	}
	rendered, err := encode(output, at.After(fresh.Newest).String())
	switch {
	case err != nil:
		return nil, err
	case r.isSame(held, output) && (!r.Worker.View.Writable || revision.Of(held.ResourceVersion()).Input >= fresh.Primary):
		return held, nil
	case at.Input < fresh.Newest && fresh.Newest <= fresh.Through:
		return rendered, nil
	}
	// A related object is gone, and only the view can say when. Or the inputs were read on both
	// sides of a change, and no one revision fits them.
	held, _, err = r.find(ctx, name, muxd.AtLeastVersion(at.After(fresh.Through).String()))
	return held, err
}

func (r *readable[P, O]) isSame(held *muxd.Object, output *view.Output[O]) bool {
	if held == nil || !slices.Equal(held.Audience, output.Audience) {
		return false
	}
	object, err := r.decode(held.JSON, "")
	if err != nil {
		return false
	}
	object.SetResourceVersion(any(output.Object).(Object).GetResourceVersion())
	a, errA := json.Marshal(object)
	b, errB := json.Marshal(output.Object)
	return errA == nil && errB == nil && bytes.Equal(a, b)
}

// encode makes an output look as if it came from the view.
func encode[O any](output *view.Output[O], resourceVersion string) (*muxd.Object, error) {
	data, err := json.Marshal(output.Object)
	return &muxd.Object{JSON: data, Audience: output.Audience, WideRevision: resourceVersion}, err
}
