package viewrest

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// checkWhole refuses to change what OnError made, if writing that back would change the primary.
func (a *attempt[P, O]) checkWhole() error {
	if !a.current.failed {
		return nil
	}
	if same, err := a.convert(a.object(), a.stored); err == nil && equality.Semantic.DeepEqual(same, a.stored) {
		return nil
	}
	return a.underived("it could not be derived, so a change would lose what is stored for it; it can still be deleted")
}

// underived leaves the failure's text out, since that may quote what the view does not show.
func (a *attempt[P, O]) underived(why string) error {
	return apierrors.NewInvalid(a.Kind.GroupKind(), a.name, field.ErrorList{field.Invalid(metadataPath.Child("name"), a.name, why)})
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
	} else if output.failed && (a.current == nil || !a.current.failed) {
		return nil, a.underived("no object could be derived from what would be stored")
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
