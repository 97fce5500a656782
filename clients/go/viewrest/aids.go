package viewrest

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/request"

	"muxd.example/go/view"
)

// Ready fails with 503 while Render would. Ask before a write whose answer needs rendering.
func (s *Storage[P, O]) Ready() error {
	if !s.Worker.Built() {
		return translate(view.ErrNotBuilt)
	}
	return nil
}

// Render returns the named output of a primary that was just written, or dry-run, without waiting
// for the view. The writer gets it whatever its audience. A primary that the view does not select
// is not found.
func (s *Storage[P, O]) Render(ctx context.Context, primary *P, name string) (*O, error) {
	output, err := s.render(ctx, primary, name)
	return output.Object, err
}

// GetLive reads the primary from the API server and renders it, so a lagging view does not
// matter. The primary is returned too, for the write that follows. An object is not found if it is
// hidden from the caller, or if the view does not select its primary.
func (s *Storage[P, O]) GetLive(ctx context.Context, name string) (*O, *P, error) {
	// First, or 503 against 404 would tell which hidden primaries exist.
	if err := s.Ready(); err != nil {
		return nil, nil, err
	}
	primary, err := s.ReadPrimary(ctx, request.NamespaceValue(ctx), name)
	if apierrors.IsNotFound(err) {
		return nil, nil, apierrors.NewNotFound(s.GroupResource(), name)
	} else if err != nil {
		return nil, nil, err
	}
	output, err := s.render(ctx, primary, name)
	if err != nil {
		return nil, nil, err
	}
	if !s.sees(ctx, output.Audience) {
		return nil, nil, apierrors.NewNotFound(s.GroupResource(), name)
	}
	return output.Object, primary, nil
}

// CheckPreconditions fails with 409 unless they hold for what GetLive returned. A resourceVersion
// holds if the primary has not changed since; changes of related objects do not count. Then write
// the primary under its own resourceVersion, so that the API server closes the gap.
func (s *Storage[P, O]) CheckPreconditions(preconditions *metav1.Preconditions, current *O, primary *P) error {
	if !s.Worker.View.Writable {
		return apierrors.NewInternalError(errors.New("the view is not declared writable"))
	}
	if preconditions == nil {
		return nil
	}
	object := any(current).(Object)
	if err := s.checkUID(preconditions.UID, object); err != nil {
		return err
	}
	if preconditions.ResourceVersion == nil || *preconditions.ResourceVersion == "" {
		return nil
	}
	given, err := parseRevision(*preconditions.ResourceVersion)
	if err != nil {
		return err
	}
	if revisionOf(any(primary).(metav1.Object)) > given.Input {
		return apierrors.NewConflict(s.GroupResource(), object.GetName(), errModified)
	}
	return nil
}

var errModified = errors.New("the object has been modified; read it again and retry")

func (s *Storage[P, O]) checkUID(uid *types.UID, object Object) error {
	if uid == nil || *uid == "" || *uid == object.GetUID() {
		return nil
	}
	return apierrors.NewConflict(s.GroupResource(), object.GetName(), fmt.Errorf("its UID is %s, not %s", object.GetUID(), *uid))
}

// revisionOf is for an object of the cluster. One that was never stored has zero.
func revisionOf(object metav1.Object) uint64 {
	written, _ := strconv.ParseUint(object.GetResourceVersion(), 10, 64)
	return written
}

// CheckSelected fails with 422 if the view would not select this primary of the named output. Ask
// before a create or an update, which would otherwise store what no verb can reach again. If
// defaults or admission set what is selected by, pass the result of a dry run.
func (s *Storage[P, O]) CheckSelected(primary *P, name string) error {
	selected, err := s.Worker.View.Selects(primary)
	if err != nil {
		return apierrors.NewInternalError(err)
	}
	if !selected {
		return s.outside(name)
	}
	return nil
}

func (s *Storage[P, O]) outside(name string) error {
	cause := field.Forbidden(field.NewPath("metadata"), "its namespace, labels or fields would put it outside what this API serves")
	return apierrors.NewInvalid(s.Kind.GroupKind(), name, field.ErrorList{cause})
}

func (s *Storage[P, O]) render(ctx context.Context, primary *P, name string) (view.Output[O], error) {
	outputs, version, err := s.Worker.RenderVersion(ctx, primary)
	if err != nil {
		return view.Output[O]{}, translate(err)
	}
	if output := s.pick(ctx, outputs, name, version); output != nil {
		return *output, nil
	}
	return view.Output[O]{}, apierrors.NewNotFound(s.GroupResource(), name)
}

// pick presents the output that a request names, if there is one.
func (s *Storage[P, O]) pick(ctx context.Context, outputs []view.Output[O], name, resourceVersion string) *view.Output[O] {
	for _, output := range outputs {
		object := s.present(output.Object, resourceVersion)
		if object.GetName() == name && object.GetNamespace() == request.NamespaceValue(ctx) {
			return &output
		}
	}
	return nil
}
