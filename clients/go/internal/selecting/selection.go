// Package selecting applies a selection in this process, with the meaning that muxd gives it.
package selecting

import (
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

// Selection is a muxd.Selection, which converts to it.
type Selection struct {
	Resource   string
	Namespaces []string
	Labels     labels.Selector
	Fields     fields.Selector
}

// labels.Nothing and fields.Nothing print as "", which would select everything.
const matchNothing = "nothing,!nothing"

// Texts returns the selectors as muxd is sent them.
func (s Selection) Texts() (labelText, fieldText string) {
	if s.Labels != nil {
		labelText = s.Labels.String()
		if _, selectable := s.Labels.Requirements(); !selectable {
			labelText = matchNothing
		}
	}
	if s.Fields != nil {
		fieldText = s.Fields.String()
		if hasNothing(s.Fields) {
			labelText = matchNothing
		}
	}
	return labelText, fieldText
}

// hasNothing finds a fields.Nothing even among other terms: it alone outlasts dropping them all.
func hasNothing(selector fields.Selector) bool {
	rest, err := selector.Transform(func(_, _ string) (string, string, error) { return "", "", nil })
	return err == nil && rest != nil && !rest.Empty()
}
