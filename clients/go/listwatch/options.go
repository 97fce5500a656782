package listwatch

import (
	"cmp"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	muxd "muxd.example/go"
	"muxd.example/go/internal/number"
)

// parse validates options, and returns what they select and their revision, which is zero for
// both "" and "0".
func (lw *ListWatch) parse(options metav1.ListOptions) ([]muxd.Selection, number.Revision, error) {
	var parsed internalversion.ListOptions
	if err := internalversion.Convert_v1_ListOptions_To_internalversion_ListOptions(&options, &parsed, nil); err != nil {
		return nil, number.Revision{}, apierrors.NewBadRequest(err.Error())
	}
	if problems := validation.ValidateListOptions(&parsed, true); len(problems) > 0 {
		return nil, number.Revision{}, apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "ListOptions"}, "", problems)
	}
	revision, ok := number.Parse(cmp.Or(options.ResourceVersion, "0"))
	if !ok {
		return nil, number.Revision{}, apierrors.NewBadRequest(fmt.Sprintf("invalid resourceVersion %.80q", options.ResourceVersion))
	}

	selection := lw.selection
	if selection.Labels == nil {
		selection.Labels = parsed.LabelSelector
	} else {
		requirements, _ := parsed.LabelSelector.Requirements()
		selection.Labels = selection.Labels.Add(requirements...)
	}
	switch own := selection.Fields; {
	case own == nil || own.Empty():
		selection.Fields = parsed.FieldSelector
	case own.String() != "" && !parsed.FieldSelector.Empty(): // fields.Nothing cannot be narrowed.
		selection.Fields = fields.AndSelectors(own, parsed.FieldSelector)
	}
	return []muxd.Selection{selection}, revision, nil
}
