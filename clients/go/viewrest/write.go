package viewrest

import (
	"context"
	"fmt"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage/names"
	pathrules "k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	muxd "muxd.example/go"
)

const generatedNameAttempts = 8

var metadataPath = field.NewPath("metadata")

// writable has the write verbs, which answer as those of a custom resource do.
type writable[P, O any] struct {
	*readable[P, O]
	Writes[P, O]
	resolved atomic.Pointer[muxd.Resource]
}

var _ rest.StandardStorage = (*writable[any, any])(nil)

func (w *writable[P, O]) Create(ctx context.Context, object runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	desired := object.(Object)
	if desired.GetResourceVersion() != "" {
		return nil, apierrors.NewBadRequest("metadata.resourceVersion must not be set on an object to be created")
	}
	generated := desired.GetName() == "" && desired.GetGenerateName() != ""
	for tries := 1; ; tries++ {
		if generated {
			desired.SetName(names.SimpleNameGenerator.GenerateName(desired.GetGenerateName()))
		}
		a, err := w.begin(ctx, desired.GetName(), options.DryRun)
		if err != nil {
			return nil, err
		}
		created, err := a.create(desired, admit)
		if race, ok := err.(raced); ok {
			err = race.error
		}
		if !generated || !apierrors.IsAlreadyExists(err) || tries == generatedNameAttempts {
			return created, err
		}
	}
}

func (a *attempt[P, O]) create(desired Object, admit rest.ValidateObjectFunc) (runtime.Object, error) {
	rest.WipeObjectMetaSystemFields(desired)
	desired.SetResourceVersion("")
	if err := a.validate(desired, nil); err != nil {
		return nil, err
	}
	if admit != nil {
		if err := admit(a.ctx, desired.DeepCopyObject()); err != nil {
			return nil, err
		}
	}
	next, err := a.prepare(desired)
	if err != nil {
		return nil, err
	}
	// Strict, or a field that the primary's schema lacks would be lost without a word.
	written, err := a.client.Create(a.ctx, next, metav1.CreateOptions{DryRun: a.dryRun, FieldValidation: metav1.FieldValidationStrict})
	if err != nil {
		return nil, a.refused(err)
	}
	return a.answer(written)
}

// Update also serves every kind of patch, and an apply that creates.
func (w *writable[P, O]) Update(ctx context.Context, name string, change rest.UpdatedObjectInfo, admitCreate rest.ValidateObjectFunc, admit rest.ValidateObjectUpdateFunc, mayCreate bool, options *metav1.UpdateOptions) (result runtime.Object, created bool, err error) {
	err = w.retrying(ctx, name, options.DryRun, func(a *attempt[P, O]) (err error) {
		switch created = a.current == nil; {
		case !created:
			result, err = a.update(change, admit)
		case !mayCreate:
			err = apierrors.NewNotFound(w.GroupResource(), name)
		default:
			// As a create, even if a hidden primary has the name: the API server will say so.
			if a, err = w.begin(ctx, name, options.DryRun); err != nil {
				return err
			}
			if result, err = change.UpdatedObject(ctx, w.New()); err == nil {
				result, err = a.create(result.(Object), admitCreate)
			}
		}
		return err
	})
	if err != nil {
		return nil, false, err
	}
	return result, created, nil
}

func (a *attempt[P, O]) update(change rest.UpdatedObjectInfo, admit rest.ValidateObjectUpdateFunc) (runtime.Object, error) {
	current := a.object()
	if preconditions := change.Preconditions(); preconditions != nil {
		if err := a.checkUID(preconditions.UID, current); err != nil {
			return nil, err
		}
	}
	if tested := testedVersion(a.ctx); tested != "" {
		if err := a.checkVersion(tested); err == nil {
			current = current.DeepCopyObject().(Object)
			current.SetResourceVersion(tested)
		} else if apierrors.IsServiceUnavailable(err) {
			return nil, err
		}
	}
	object, err := change.UpdatedObject(a.ctx, current.DeepCopyObject())
	if err != nil {
		return nil, err
	}
	desired := object.(Object)
	if version := desired.GetResourceVersion(); version != "" && version != current.GetResourceVersion() {
		if err := a.checkVersion(version); err != nil {
			return nil, err
		}
	}
	inheritSystemFields(desired, current)
	if err := a.validate(desired, current); err != nil {
		return nil, err
	}
	if admit != nil {
		if err := admit(a.ctx, desired.DeepCopyObject(), current.DeepCopyObject()); err != nil {
			return nil, err
		}
	}
	next, err := a.prepare(desired)
	if err != nil {
		return nil, err
	}
	written, err := a.client.Update(a.ctx, next, metav1.UpdateOptions{DryRun: a.dryRun, FieldValidation: metav1.FieldValidationStrict})
	if err != nil {
		return nil, a.refused(err)
	}
	return a.answer(written)
}

// inheritSystemFields sets what a writer may leave out, and cannot change.
func inheritSystemFields(desired, current Object) {
	desired.SetGeneration(current.GetGeneration())
	desired.SetCreationTimestamp(current.GetCreationTimestamp())
	if desired.GetUID() == "" {
		desired.SetUID(current.GetUID())
	}
	if current.GetDeletionTimestamp() != nil {
		desired.SetDeletionTimestamp(current.GetDeletionTimestamp())
		desired.SetDeletionGracePeriodSeconds(current.GetDeletionGracePeriodSeconds())
	}
}

// validate checks the metadata. The rules for the name are the primary's.
func (w *writable[P, O]) validate(desired, current Object) error {
	isSegment := func(name string, _ bool) []string { return pathrules.IsValidPathSegmentPrefix(name) }
	causes := validation.ValidateObjectMetaAccessor(desired, w.NamespaceScoped(), isSegment, metadataPath)
	if current != nil {
		causes = append(causes, validation.ValidateObjectMetaAccessorUpdate(desired, current, metadataPath)...)
	}
	if kind := desired.GetObjectKind().GroupVersionKind().Kind; kind != "" && kind != w.Kind.Kind {
		causes = append(causes, field.Invalid(field.NewPath("kind"), kind, fmt.Sprintf("must be %s", w.Kind.Kind)))
	}
	if len(causes) > 0 {
		return apierrors.NewInvalid(w.Kind.GroupKind(), desired.GetName(), causes)
	}
	return nil
}

func (w *writable[P, O]) Delete(ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions) (result runtime.Object, gone bool, err error) {
	options = ptr.To(ptr.Deref(options, metav1.DeleteOptions{}))
	err = w.retrying(ctx, name, options.DryRun, func(a *attempt[P, O]) (err error) {
		if a.current == nil {
			return apierrors.NewNotFound(w.GroupResource(), name)
		}
		if result, err = a.delete(*options, admit); err == nil && result == nil {
			details := &metav1.StatusDetails{Name: name, Group: w.Kind.Group, Kind: w.Resource, UID: a.object().GetUID()}
			result, gone = &metav1.Status{Status: metav1.StatusSuccess, Details: details}, true
		}
		return err
	})
	return result, gone, err
}

// delete returns the object if it is still there.
func (a *attempt[P, O]) delete(options metav1.DeleteOptions, admit rest.ValidateObjectFunc) (runtime.Object, error) {
	if preconditions := options.Preconditions; preconditions != nil {
		if err := a.checkUID(preconditions.UID, a.object()); err != nil {
			return nil, err
		}
		if version := preconditions.ResourceVersion; version != nil {
			if err := a.checkVersion(*version); err != nil {
				return nil, err
			}
		}
	}
	if admit != nil {
		if err := admit(a.ctx, a.object().DeepCopyObject()); err != nil {
			return nil, err
		}
	}
	options.TypeMeta = metav1.TypeMeta{}
	options.Preconditions = &metav1.Preconditions{UID: ptr.To(a.stored.GetUID()), ResourceVersion: ptr.To(a.stored.GetResourceVersion())}
	if err := a.client.Delete(a.ctx, a.stored.GetName(), options); err != nil {
		return nil, a.refused(err)
	}

	if len(a.dryRun) > 0 {
		policy := ptr.Deref(options.PropagationPolicy, metav1.DeletePropagationBackground)
		if len(a.stored.GetFinalizers()) == 0 && policy == metav1.DeletePropagationBackground {
			return nil, nil
		}
		left := a.object()
		if left.GetDeletionTimestamp() == nil {
			left.SetDeletionTimestamp(ptr.To(metav1.Now()))
			left.SetDeletionGracePeriodSeconds(ptr.To[int64](0))
			if generation := left.GetGeneration(); generation > 0 {
				left.SetGeneration(generation + 1)
			}
		}
		return left, nil
	}
	// The client does not say whether a finalizer or a grace period has kept it.
	left, err := a.client.Get(a.ctx, a.stored.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && left.GetUID() != a.stored.GetUID() {
		a.noteDeletion()
		return nil, nil
	} else if err != nil {
		return nil, a.reword(err, a.name)
	}
	return a.answer(left)
}

// DeleteCollection deletes what a fresh List would show the caller, one by one.
func (w *writable[P, O]) DeleteCollection(ctx context.Context, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions, selection *internalversion.ListOptions) (runtime.Object, error) {
	selection = ptr.To(ptr.Deref(selection, internalversion.ListOptions{}))
	unset, err := w.consistency(ctx, selection, Fresh)
	if err != nil {
		return nil, err
	}
	list, err := w.list(ctx, selection, unset)
	if err != nil {
		return nil, err
	}
	err = meta.EachListItem(list, func(item runtime.Object) error {
		if _, _, err := w.Delete(ctx, item.(Object).GetName(), admit, options); !apierrors.IsNotFound(err) {
			return err
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return list, nil
}
