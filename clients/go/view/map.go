package view

import (
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	muxd "muxd.example/go"
)

// ErrorAnnotation marks the output of a Map whose function failed.
const ErrorAnnotation = "views.muxd.example/error"

type pointerTo[T any] interface {
	*T
	metav1.Object
}

// Map is the view that has one output for each selected primary, of the same name. Where convert
// fails, the output has only the primary's labels and ErrorAnnotation. The error itself goes to
// the worker's log, since it may quote what convert was meant to leave out.
func Map[P, O any, PP pointerTo[P], PO pointerTo[O]](primary muxd.Selection, codeVersion string, convert func(*P) (*O, error)) *View[P, O] {
	return &View[P, O]{
		CodeVersion: codeVersion,
		Primary:     primary,
		PrimaryName: func(name string) string { return name },
		Build: func(p *P, _ Related) ([]Output[O], error) {
			name := PP(p).GetName()
			object, err := convert(p)
			switch {
			case err != nil:
				return nil, err
			case object == nil:
				return nil, errors.New("the function returned no object")
			case PO(object).GetName() == "":
				PO(object).SetName(name)
			}
			return One(object), nil
		},
		OnError: func(p *P, _ error) []Output[O] {
			object := new(O)
			PO(object).SetName(PP(p).GetName())
			PO(object).SetLabels(PP(p).GetLabels())
			PO(object).SetAnnotations(map[string]string{ErrorAnnotation: "this object could not be derived"})
			return One(object)
		},
	}
}
