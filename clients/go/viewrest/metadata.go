package viewrest

import (
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"

	"muxd.example/go/view"
)

// An object's managedFields, which server-side apply rests on, are about other fields than its
// primary's. So they are kept in this annotation of the primary, which Build and ToPrimary never see.
const managedFieldsAnnotation = "views.muxd.example/managed-fields"

// CopyMetadata copies what a user may write of an object's metadata: labels, annotations,
// finalizers, owner references and generateName. Call it in both Build and ToPrimary.
func CopyMetadata(to, from metav1.Object) {
	to.SetGenerateName(from.GetGenerateName())
	to.SetLabels(maps.Clone(from.GetLabels()))
	to.SetAnnotations(maps.Clone(from.GetAnnotations()))
	to.SetFinalizers(from.GetFinalizers())
	to.SetOwnerReferences(from.GetOwnerReferences())
}

// BeyondStatus is a Conflicts function under which a write to the primary's status is no conflict.
func BeyondStatus[P any](before, after *P) bool {
	a, errA := withoutStatus(before)
	b, errB := withoutStatus(after)
	return errA != nil || errB != nil || !reflect.DeepEqual(a, b)
}

func withoutStatus(primary any) (map[string]any, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(primary)
	delete(content, "status")
	unstructured.RemoveNestedField(content, "metadata", "resourceVersion")
	unstructured.RemoveNestedField(content, "metadata", "managedFields")
	return content, err
}

// keepSystemFields makes a view fill in the metadata that the write verbs rely on.
func keepSystemFields[P, O any](v *view.View[P, O]) {
	build, onError := v.Build, v.OnError
	v.Build = func(primary *P, related view.Related) ([]view.Output[O], error) {
		complete := takeSystemFields[O](any(primary).(metav1.Object))
		outputs, err := build(primary, related)
		return complete(outputs), err
	}
	v.OnError = func(primary *P, err error) []view.Output[O] {
		complete := takeSystemFields[O](any(primary).(metav1.Object))
		return complete(onError(primary, err))
	}
}

func takeSystemFields[O any](primary metav1.Object) func([]view.Output[O]) []view.Output[O] {
	var managed []metav1.ManagedFieldsEntry
	if json.Unmarshal([]byte(takeManagedFields(primary)), &managed) != nil {
		managed = nil // The next apply starts afresh.
	}
	cascade, _ := takeCascade(primary)
	generation, deletion, grace := primary.GetGeneration(), primary.GetDeletionTimestamp(), primary.GetDeletionGracePeriodSeconds()
	return func(outputs []view.Output[O]) []view.Output[O] {
		for _, output := range outputs {
			if output.Object != nil {
				object := any(output.Object).(Object)
				object.SetManagedFields(managed)
				object.SetFinalizers(slices.Concat(object.GetFinalizers(), cascade))
				object.SetGeneration(generation)
				object.SetDeletionTimestamp(deletion)
				object.SetDeletionGracePeriodSeconds(grace)
			}
		}
		return outputs
	}
}

func takeManagedFields(primary metav1.Object) string {
	annotations := primary.GetAnnotations()
	text := annotations[managedFieldsAnnotation]
	delete(annotations, managedFieldsAnnotation)
	primary.SetAnnotations(annotations)
	return text
}

func putManagedFields(primary metav1.Object, managed []metav1.ManagedFieldsEntry) error {
	takeManagedFields(primary)
	if len(managed) == 0 {
		return nil
	}
	text, err := json.Marshal(managed)
	annotations := map[string]string{managedFieldsAnnotation: string(text)}
	maps.Copy(annotations, primary.GetAnnotations())
	primary.SetAnnotations(annotations)
	return err
}
