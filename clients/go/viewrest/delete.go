package viewrest

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/utils/ptr"
)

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
	marked := a.stored.DeepCopy()
	had, own := takeCascade(marked)
	cascade := cascadeOf(options, had)
	putCascade(marked, cascade, own)
	if !slices.Equal(cascade, had) && len(a.dryRun) == 0 && marked.GetDeletionTimestamp() == nil {
		var err error
		if marked, err = a.client.Update(a.ctx, marked, metav1.UpdateOptions{}); err != nil {
			return nil, a.refused(err)
		}
	}
	options.TypeMeta = metav1.TypeMeta{}
	options.Preconditions = &metav1.Preconditions{UID: ptr.To(marked.GetUID()), ResourceVersion: ptr.To(marked.GetResourceVersion())}
	if err := a.client.Delete(a.ctx, a.stored.GetName(), options); err != nil {
		return nil, a.refused(err)
	}

	if len(a.dryRun) > 0 {
		if len(marked.GetFinalizers()) == 0 {
			return nil, nil
		}
		left := a.object()
		takeCascade(left)
		left.SetFinalizers(append(left.GetFinalizers(), cascade...))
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
