package viewrest

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"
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
	current *view.Output[O]
	// known is a revision that the cluster has certainly reached.
	known uint64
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
	case apierrors.IsForbidden(err): // The caller has been authorized. The server has not.
		return apierrors.NewInternalError(err)
	case err != nil:
		return a.reword(err, a.name)
	}
	a.stored, a.known = stored, revisionOf(stored)
	output, err := a.render(stored)
	if err != nil {
		return err
	}
	held, at, err := a.find(a.ctx, a.name, muxd.AnyRevision())
	if err != nil || output == nil || !a.sees(a.ctx, output.Audience) {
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

func (a *attempt[P, O]) object() Object { return any(a.current.Object).(Object) }

// render returns nil if the view would not have the object.
func (a *attempt[P, O]) render(primary *unstructured.Unstructured) (*view.Output[O], error) {
	data, err := json.Marshal(primary.Object)
	if err != nil {
		return nil, err
	}
	outputs, version, err := a.preview.Render(data, revisionOf(primary))
	if err != nil {
		return nil, translate(err)
	}
	return a.pick(a.ctx, outputs, a.name, version), nil
}

// checkVersion fails with 409 if the primary has had a conflicting change since a resourceVersion.
// The write that follows carries the primary's own, so that the API server closes the gap.
func (a *attempt[P, O]) checkVersion(resourceVersion string) error {
	given, err := parseRevision(resourceVersion)
	written := revisionOf(a.stored)
	switch {
	case err != nil || given.Input >= written && given.Input <= a.known:
		return err
	case given.Input > a.known: // From a replica that is ahead, or else made up.
		_, err = a.readPrimary(a.ctx, a.name, muxd.AtLeast(given.Input))
	case a.Conflicts == nil || given.Input == 0:
		err = errModified
	default:
		err = a.checkChanges(given.Input)
	}
	if err == nil {
		return nil
	} else if errors.Is(err, errModified) || apierrors.IsResourceExpired(err) {
		return apierrors.NewConflict(a.GroupResource(), a.name, errModified)
	}
	return translate(err)
}

// checkChanges counts it as a conflict if muxd no longer knows what the primary was.
func (a *attempt[P, O]) checkChanges(since uint64) error {
	listing, err := a.readPrimary(a.ctx, a.name, muxd.Earliest(since))
	if err != nil {
		return err
	}
	if then := listing.Objects; len(then) == 1 && then[0].Revision <= since && then[0].UID == a.stored.GetUID() {
		before, errBefore := muxd.Decode[P](then[0])
		after, errAfter := decodePrimary[P](a.stored)
		if errBefore == nil && errAfter == nil && !a.Conflicts(before, after) {
			return nil
		}
	}
	return errModified
}

// prepare converts the desired object, and refuses it if the view would not give it back.
func (a *attempt[P, O]) prepare(desired Object) (*unstructured.Unstructured, error) {
	next, err := a.convert(desired, a.stored)
	if err != nil {
		return nil, err
	}
	output, err := a.render(next)
	if err != nil {
		return nil, err
	} else if output == nil {
		return nil, a.outside(a.name)
	}
	// Whoever sets these relies on what the cluster will do about them.
	kept, dropped := any(output.Object).(Object), ""
	if !containsAll(kept.GetFinalizers(), desired.GetFinalizers(), func(f string) string { return f }) {
		dropped = "finalizers"
	} else if !containsAll(kept.GetOwnerReferences(), desired.GetOwnerReferences(), func(o metav1.OwnerReference) string { return string(o.UID) }) {
		dropped = "ownerReferences"
	} else {
		return next, nil
	}
	cause := field.Forbidden(field.NewPath("metadata", dropped), "this API does not keep them")
	return nil, apierrors.NewInvalid(a.Kind.GroupKind(), a.name, field.ErrorList{cause})
}

func containsAll[T any](all, some []T, id func(T) string) bool {
	return !slices.ContainsFunc(some, func(wanted T) bool {
		return !slices.ContainsFunc(all, func(have T) bool { return id(have) == id(wanted) })
	})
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
		encoded, err := encode(output, object.GetResourceVersion())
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
