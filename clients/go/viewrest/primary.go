package viewrest

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/dynamic"

	muxd "muxd.example/go"
)

// primaries returns a client for the request's namespace, and what the primary's spelling means.
// muxd is asked for that, so that writes are in the version that the view reads.
func (w *writable[P, O]) primaries(ctx context.Context, name string) (dynamic.ResourceInterface, *muxd.Resource, error) {
	resource := w.resolved.Load()
	if resource == nil {
		listing, err := w.readPrimary(ctx, name, muxd.AnyRevision())
		if err != nil {
			return nil, nil, translate(err)
		}
		resource = &listing.Resources[0]
		w.resolved.Store(resource)
	}
	client := w.Cluster.Resource(resource.GroupVersion().WithResource(resource.Plural))
	return client.Namespace(request.NamespaceValue(ctx)), resource, nil
}

// readPrimary reads the named object's primary from muxd.
func (w *writable[P, O]) readPrimary(ctx context.Context, name string, consistency muxd.Consistency) (*muxd.Listing, error) {
	selection := w.Worker.View.Primary
	if namespace := request.NamespaceValue(ctx); namespace != "" {
		selection.Namespaces = []string{namespace}
	}
	selection.Fields = fields.OneTermEqualSelector("metadata.name", w.Worker.View.PrimaryName(name))
	return w.Worker.Client.List(ctx, []muxd.Selection{selection}, muxd.ListOptions{Consistency: consistency})
}

// convert returns the primary that would give the desired object.
func (w *writable[P, O]) convert(desired Object, stored *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	primary, err := decodePrimary[P](stored)
	if err != nil {
		return nil, err
	}
	before, err := toMap(primary)
	if err != nil {
		return nil, err
	}
	if stored.GetUID() == "" {
		before = nil // A new primary gets even the zero values.
	}
	takeManagedFields(any(primary).(metav1.Object))
	_, collectors := takeCascade(any(primary).(metav1.Object))
	given := desired.DeepCopyObject().(Object)
	_, cascade := takeCascade(given)
	if causes := w.ToPrimary(any(given).(*O), primary); len(causes) > 0 {
		return nil, apierrors.NewInvalid(w.Kind.GroupKind(), desired.GetName(), causes)
	}
	after, err := toMap(primary)
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the object cannot be stored: %v", err))
	}

	next := &unstructured.Unstructured{Object: merge[P](stored.Object, before, after)}
	putCascade(next, cascade, collectors)
	next.SetGroupVersionKind(stored.GroupVersionKind())
	next.SetNamespace(stored.GetNamespace())
	next.SetName(stored.GetName())
	next.SetUID(stored.GetUID())
	next.SetResourceVersion(stored.GetResourceVersion())
	return next, putManagedFields(next, desired.GetManagedFields())
}

func decodePrimary[P any](stored *unstructured.Unstructured) (*P, error) {
	primary := new(P)
	data, err := json.Marshal(stored.Object)
	if err == nil {
		err = json.Unmarshal(data, primary)
	}
	if err != nil {
		// Its text could quote a part of the primary that the view leaves out.
		return nil, apierrors.NewInternalError(errors.New("what is stored for this object cannot be read"))
	}
	return primary, nil
}

func toMap(value any) (content map[string]any, _ error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return content, json.Unmarshal(data, &content)
}

// reword puts the API server's refusal of a primary in terms of the caller's object.
func (w *writable[P, O]) reword(err error, name string) error {
	var refusal *apierrors.StatusError
	switch {
	case !errors.As(err, &refusal):
		return apierrors.NewServiceUnavailable("the API server did not answer: " + err.Error())
	case apierrors.IsAlreadyExists(err):
		return apierrors.NewAlreadyExists(w.GroupResource(), name)
	case apierrors.IsUnauthorized(err): // It is not the caller who has to sign in.
		return apierrors.NewServiceUnavailable("the API server does not accept this server's credentials")
	// Unlike a quota or a policy, the authorizer has refused the server, and not the caller.
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), `" cannot `):
		return apierrors.NewInternalError(err)
	case apierrors.IsInvalid(err) && refusal.ErrStatus.Details != nil && len(refusal.ErrStatus.Details.Causes) > 0:
		invalid := apierrors.NewInvalid(w.Kind.GroupKind(), name, field.ErrorList{})
		invalid.ErrStatus.Details.Causes = refusal.ErrStatus.Details.Causes
		for _, cause := range refusal.ErrStatus.Details.Causes {
			invalid.ErrStatus.Message += fmt.Sprintf(": %s: %s", cause.Field, cause.Message)
		}
		return invalid
	}
	return refusal
}
