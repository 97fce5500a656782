package main

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/client-go/util/retry"

	"muxd.example/go/view"
	"muxd.example/go/viewrest"
)

// storage gets Get, List and Watch from the view, and turns writes into writes of the Release.
type storage struct {
	*viewrest.Storage[Release, Application]
	releases releaseClient
}

func newStorage(worker *view.Worker[Release, Application], releases releaseClient) *storage {
	return &storage{releases: releases, Storage: &viewrest.Storage[Release, Application]{
		Worker:      worker,
		Kind:        apps.WithKind("Application"),
		Resource:    "applications",
		EmptyList:   &ApplicationList{},
		Visible:     visible,
		ReadPrimary: releases.get,
	}}
}

func (s *storage) Create(ctx context.Context, object runtime.Object, validate rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	if err := s.Ready(); err != nil {
		return nil, err
	}
	if err := validate(ctx, object); err != nil {
		return nil, err
	}
	app := object.(*Application)
	release := &Release{ObjectMeta: metav1.ObjectMeta{Namespace: app.Namespace, Name: app.Name, GenerateName: app.GenerateName}}
	release = release.with(app)
	if err := s.CheckSelected(release, app.Name); err != nil {
		return nil, err
	}
	release, err := s.releases.create(ctx, release, options.DryRun)
	if apierrors.IsAlreadyExists(err) {
		return nil, apierrors.NewAlreadyExists(s.GroupResource(), app.Name)
	} else if err != nil {
		return nil, err
	}
	return s.Render(ctx, release, release.Name)
}

func (s *storage) Update(ctx context.Context, name string, change rest.UpdatedObjectInfo, _ rest.ValidateObjectFunc, validate rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions) (runtime.Object, bool, error) {
	var written *Release
	err := s.attempt(ctx, name, func(current *Application, release *Release) error {
		object, err := change.UpdatedObject(ctx, current)
		if err != nil {
			return err
		}
		app := object.(*Application)
		preconditions := &metav1.Preconditions{UID: &app.UID, ResourceVersion: &app.ResourceVersion}
		if err := s.CheckPreconditions(preconditions, current, release); err != nil {
			return err
		}
		if err := validate(ctx, app, current); err != nil {
			return err
		}
		release = release.with(app)
		if err := s.CheckSelected(release, name); err != nil {
			return err
		}
		written, err = s.releases.update(ctx, release, options.DryRun)
		return err
	})
	if err != nil {
		return nil, false, err
	}
	app, err := s.Render(ctx, written, name)
	return app, false, err
}

func (s *storage) Delete(ctx context.Context, name string, validate rest.ValidateObjectFunc, options *metav1.DeleteOptions) (deleted runtime.Object, immediate bool, err error) {
	err = s.attempt(ctx, name, func(current *Application, release *Release) error {
		if err := s.CheckPreconditions(options.Preconditions, current, release); err != nil {
			return err
		}
		if err := validate(ctx, current); err != nil {
			return err
		}
		deleted, immediate = current, len(release.Finalizers) == 0
		return s.releases.delete(ctx, release, options.DryRun)
	})
	return deleted, immediate, err
}

// attempt starts over if the Release changes between reading and writing it. A caller whose own
// resourceVersion is stale then fails the preconditions, and a patch is simply applied again.
func (s *storage) attempt(ctx context.Context, name string, write func(*Application, *Release) error) error {
	raced := func(err error) bool { return errors.Is(err, errRaced) }
	err := retry.OnError(retry.DefaultRetry, raced, func() error {
		current, release, err := s.GetLive(ctx, name)
		if err != nil {
			return err
		}
		return write(current, release)
	})
	if raced(err) {
		return apierrors.NewConflict(s.GroupResource(), name, err)
	}
	return err
}

// with is the view in reverse: the parts of an Application that a Release keeps.
func (r Release) with(app *Application) *Release {
	r.Labels, r.Annotations, r.Spec = app.Labels, app.Annotations, app.Spec
	return &r
}
