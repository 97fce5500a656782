package viewrest

import (
	"context"
	"fmt"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage/names"
	pathrules "k8s.io/client-go/rest"

	muxd "muxd.example/go"
)

const generatedNameAttempts = 8

var metadataPath = field.NewPath("metadata")

// writable has the write verbs, which answer as those of a custom resource do.
type writable[P, O any] struct {
	*readable[P, O]
	Writes[P, O]
	rest.ResetFieldsStrategy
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
	if err := a.checkWhole(); err != nil {
		return nil, err
	}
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
