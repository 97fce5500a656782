package viewrest

import (
	"context"
	"errors"
	"math"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"

	muxd "muxd.example/go"
	"muxd.example/go/internal/revision"
	"muxd.example/go/view"
)

// attempt is one try at writing one object.
type attempt[P, O any] struct {
	*writable[P, O]
	ctx     context.Context
	name    string
	dryRun  []string
	client  dynamic.ResourceInterface
	preview *view.Preview[P, O]

	// stored is the primary as the API server has it, or only its kind and name if there is none.
	stored *unstructured.Unstructured
	// current is nil if there is no object that the caller may see.
	current *rendered[O]
	// known is a revision that the cluster has certainly reached.
	known uint64
}

type rendered[O any] struct {
	*view.Output[O]
	// failed means that it comes from OnError.
	failed bool
}

func (w *writable[P, O]) begin(ctx context.Context, name string, dryRun []string) (*attempt[P, O], error) {
	// First, or 503 against 404 would tell which hidden primaries exist.
	preview, err := w.Worker.Preview(ctx)
	if err != nil {
		return nil, translate(err)
	}
	client, resource, err := w.primaries(ctx, name)
	if err != nil {
		return nil, err
	}
	stored := &unstructured.Unstructured{}
	stored.SetGroupVersionKind(resource.GroupVersionKind)
	stored.SetNamespace(keyOf(ctx, name).Namespace)
	stored.SetName(w.Worker.View.PrimaryName(name))
	return &attempt[P, O]{writable: w, ctx: ctx, name: name, dryRun: dryRun, client: client, preview: preview, stored: stored}, nil
}

// raced is a refusal that may come from a change since the primary was read.
type raced struct{ error }

// retrying starts over for as long as the primary changes between reading and writing it. A caller
// whose own resourceVersion is stale then gets 409, and a patch is simply applied again.
func (w *writable[P, O]) retrying(ctx context.Context, name string, dryRun []string, write func(*attempt[P, O]) error) error {
	backoff := wait.Backoff{Duration: time.Millisecond, Factor: 2, Jitter: 1, Steps: math.MaxInt, Cap: 100 * time.Millisecond}
	var last raced
	for seen := ""; ; {
		a, err := w.begin(ctx, name, dryRun)
		if err == nil {
			err = a.read()
		}
		if err != nil {
			return err
		}
		if last.error != nil && a.stored.GetResourceVersion() == seen {
			return last.error // Nothing has changed, so it was no race.
		}
		if err := write(a); !errors.As(err, &last) {
			return err
		}
		seen = a.stored.GetResourceVersion()
		select {
		case <-time.After(backoff.Step()):
		case <-ctx.Done():
			return apierrors.NewConflict(w.GroupResource(), name, errModified)
		}
	}
}

// read starts from the API server's primary, so that a lagging view does not matter.
func (a *attempt[P, O]) read() error {
	stored, err := a.client.Get(a.ctx, a.stored.GetName(), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return a.reword(err, a.name)
	}
	a.stored, a.known = stored, revisionOf(stored)
	output, err := a.render(stored)
	if err != nil {
		return err
	}
	held, at, err := a.find(a.ctx, a.name, muxd.AnyRevision())
	if err != nil || output == nil {
		return err
	}
	if visible, err := a.isVisible(output); !visible {
		return err
	}
	a.own.reached(at)
	// What the caller last read most likely has this resourceVersion.
	if held != nil && revision.Of(held.ResourceVersion()).Input >= a.known {
		any(output.Object).(Object).SetResourceVersion(held.ResourceVersion())
	}
	a.current, a.known = output, max(a.known, at.Input)
	return nil
}

// isVisible lets fresh reads decide where related objects do, since those that muxd holds may be
// behind a grant or a revocation.
func (a *attempt[P, O]) isVisible(output *rendered[O]) (bool, error) {
	visible := a.sees(a.ctx, output.Audience)
	if a.Visible == nil || a.config.Reads != Fresh || a.Worker.View.Related == nil {
		return visible, nil
	}
	if data, err := json.Marshal(a.stored.Object); visible && err == nil {
		alone, _ := a.Worker.View.Evaluate(data, func(muxd.Selection, view.Lookup) ([][]byte, error) { return nil, nil }, nil)
		if output := a.pick(a.ctx, alone.Outputs, a.name, ""); output != nil && a.sees(a.ctx, output.Audience) {
			return true, nil
		}
	}
	object, err := a.findFresh(a.ctx, a.name)
	return err == nil && object != nil && a.sees(a.ctx, object.Audience), err
}

func (a *attempt[P, O]) object() Object { return any(a.current.Object).(Object) }

// render returns nil if the view would not have the object.
func (a *attempt[P, O]) render(primary *unstructured.Unstructured) (*rendered[O], error) {
	data, err := json.Marshal(primary.Object)
	if err != nil {
		return nil, err
	}
	result, version, err := a.preview.Render(data, revisionOf(primary))
	if err != nil {
		return nil, translate(err)
	}
	if output := a.pick(a.ctx, result.Outputs, a.name, version); output != nil {
		return &rendered[O]{output, result.Failure != nil}, nil
	}
	return nil, nil
}

// answer renders a primary that the API server has returned. The writer gets it whatever its audience.
func (a *attempt[P, O]) answer(written *unstructured.Unstructured) (Object, error) {
	output, err := a.render(written)
	if err != nil {
		return nil, err
	} else if output == nil {
		a.noteDeletion()
		return nil, apierrors.NewInternalError(errors.New("the cluster took the write, but changed it into something that this API does not serve"))
	}
	object := any(output.Object).(Object)
	// After a dry run, or a write that changed nothing.
	if a.current != nil && written.GetResourceVersion() == a.stored.GetResourceVersion() {
		object.SetResourceVersion(a.object().GetResourceVersion())
	}
	// The API server deletes a primary in place of removing its last finalizer.
	if written.GetDeletionTimestamp() != nil && len(written.GetFinalizers()) == 0 && ptr.Deref(written.GetDeletionGracePeriodSeconds(), 0) == 0 {
		a.noteDeletion()
	} else if a.notesWrites() {
		encoded, err := encode(output.Output, object.GetResourceVersion())
		if err != nil {
			return nil, err
		}
		a.own.note(keyOf(a.ctx, a.name), ownWrite{object: encoded, at: revision.Of(object.GetResourceVersion())}, a.Worker.Builds())
	}
	return object, nil
}

func (a *attempt[P, O]) noteDeletion() {
	if a.notesWrites() && a.current != nil {
		a.own.note(keyOf(a.ctx, a.name), ownWrite{at: revision.Of(a.object().GetResourceVersion()), uid: a.object().GetUID()}, a.Worker.Builds())
	}
}

func (a *attempt[P, O]) notesWrites() bool {
	return a.config.Reads == AfterOwnWrites && len(a.dryRun) == 0
}

// refused words the API server's refusal of a write to the primary that was read.
func (a *attempt[P, O]) refused(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) {
		return raced{a.reword(err, a.name)}
	}
	return a.reword(err, a.name)
}
