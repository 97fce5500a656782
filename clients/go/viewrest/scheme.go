package viewrest

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// SharedTypeMeta takes the place of metav1.TypeMeta in a Go type that serves several kinds, and in
// its list. A scheme would otherwise give each object the first kind that the type was added under.
type SharedTypeMeta struct {
	metav1.TypeMeta `json:",inline"`
}

// GetObjectKind implements runtime.Object.
func (t *SharedTypeMeta) GetObjectKind() schema.ObjectKind { return t }

// SetGroupVersionKind keeps the kind, once there is one.
func (t *SharedTypeMeta) SetGroupVersionKind(gvk schema.GroupVersionKind) {
	gvk.Kind = cmp.Or(t.Kind, gvk.Kind)
	t.TypeMeta.SetGroupVersionKind(gvk)
}

// addKind registers a type under a kind, and as that kind's internal version if it has none.
func addKind(scheme *runtime.Scheme, kind schema.GroupVersionKind, object runtime.Object) error {
	if known, err := scheme.New(kind); err == nil && reflect.TypeOf(known) != reflect.TypeOf(object) {
		return fmt.Errorf("the scheme has a %T for %s, not a %T", known, kind.Kind, object)
	}
	scheme.AddKnownTypeWithName(kind, object)
	internal := kind.GroupKind().WithVersion(runtime.APIVersionInternal)
	if known, err := scheme.New(internal); err != nil {
		scheme.AddKnownTypeWithName(internal, object)
	} else if reflect.TypeOf(known) != reflect.TypeOf(object) {
		return fmt.Errorf("the server would convert each %s to a %T, and the storage takes only a %T", kind.Kind, known, object)
	}
	// Admission converts between the two, and a scheme does not copy a type to itself unless told.
	if err := scheme.AddConversionFunc(object, object, copyObject); err != nil {
		return err
	}

	if sent, err := scheme.ConvertToVersion(object, kind.GroupVersion()); err != nil {
		return err
	} else if sent := sent.GetObjectKind().GroupVersionKind(); sent != kind {
		return fmt.Errorf("a %s would be sent as a %s: embed viewrest.SharedTypeMeta in %T", kind.Kind, sent.Kind, object)
	}
	return nil
}

func copyObject(from, to any, _ conversion.Scope) error {
	reflect.ValueOf(to).Elem().Set(reflect.ValueOf(from.(runtime.Object).DeepCopyObject()).Elem())
	return nil
}

func addFieldSelectors(scheme *runtime.Scheme, kind schema.GroupVersionKind, paths []string) error {
	return scheme.AddFieldLabelConversionFunc(kind, func(label, value string) (string, string, error) {
		if label == "metadata.name" || label == "metadata.namespace" || slices.Contains(paths, label) {
			return label, value, nil
		}
		return "", "", fmt.Errorf("field label not supported: %s", label)
	})
}
