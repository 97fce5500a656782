package main

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
)

var errRaced = errors.New("its release changed meanwhile")

// releaseClient stands where a generated client would.
type releaseClient struct {
	dynamic.NamespaceableResourceInterface
}

func (c releaseClient) get(ctx context.Context, namespace, name string) (*Release, error) {
	return typed(c.Namespace(namespace).Get(ctx, name, metav1.GetOptions{}))
}

func (c releaseClient) create(ctx context.Context, r *Release, dryRun []string) (*Release, error) {
	object, err := untyped(r)
	if err != nil {
		return nil, err
	}
	return typed(c.Namespace(r.Namespace).Create(ctx, object, metav1.CreateOptions{DryRun: dryRun}))
}

func (c releaseClient) update(ctx context.Context, r *Release, dryRun []string) (*Release, error) {
	object, err := untyped(r)
	if err != nil {
		return nil, err
	}
	object, err = c.Namespace(r.Namespace).Update(ctx, object, metav1.UpdateOptions{DryRun: dryRun})
	return typed(object, markRace(err))
}

func (c releaseClient) delete(ctx context.Context, r *Release, dryRun []string) error {
	unchanged := &metav1.Preconditions{UID: &r.UID, ResourceVersion: &r.ResourceVersion}
	return markRace(c.Namespace(r.Namespace).Delete(ctx, r.Name, metav1.DeleteOptions{DryRun: dryRun, Preconditions: unchanged}))
}

func markRace(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return errRaced
	}
	return err
}

func typed(object *unstructured.Unstructured, err error) (*Release, error) {
	if err != nil {
		return nil, err
	}
	r := &Release{}
	return r, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, r)
}

func untyped(r *Release) (*unstructured.Unstructured, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(r)
	object := &unstructured.Unstructured{Object: content}
	object.SetGroupVersionKind(releases.GroupVersion().WithKind("Release"))
	return object, err
}
