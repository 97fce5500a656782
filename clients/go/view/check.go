package view

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	muxd "muxd.example/go"
	"muxd.example/go/internal/selecting"
)

const (
	maxCodeVersion = 200
	maxFields      = 8
)

var (
	validKind = regexp.MustCompile(`^[A-Z][A-Za-z0-9]{0,62}$`)
	validPath = regexp.MustCompile(`^\w{1,63}(\.\w{1,63}){0,7}$`)
)

// Validate finds whatever muxd would refuse the view for on any cluster.
func (v *View[P, O]) Validate() error {
	problems := []error{v.check()}
	require := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	r := v.Resource
	require(len(validation.IsDNS1123Subdomain(r.Group)) == 0 && strings.Contains(r.Group, "."), "the group %q is not a domain name with a dot", r.Group)
	require(len(validation.IsDNS1035Label(r.Version)) == 0, "the version %q is not a lower-case name such as v1", r.Version)
	require(len(validation.IsDNS1035Label(r.Resource)) == 0, "the resource %q is not a lower-case plural", r.Resource)
	require(validKind.MatchString(v.Kind), "the kind %q is not a name that begins with a capital", v.Kind)
	require(v.CodeVersion != "" && len([]rune(v.CodeVersion)) <= maxCodeVersion, "a view needs a CodeVersion, of up to %d characters", maxCodeVersion)
	require(len(v.SelectableFields) <= maxFields, "a view may have at most %d SelectableFields", maxFields)
	for _, path := range v.SelectableFields {
		require(validPath.MatchString(path), "the selectable field %q is not a path such as status.phase", path)
	}
	require(len(v.Inputs) == 0 || v.Related != nil, "a view with Inputs needs Related")

	seen := map[string]bool{}
	for _, input := range v.inputs() {
		require(input.Resource != "", "the primary and each input need a Resource")
		require(!seen[input.Resource], "%s is named twice among the primary and the inputs", input.Resource)
		require(input.Deadline >= 0 && input.Deadline <= time.Hour, "the deadline of %s is not within an hour", input.Resource)
		seen[input.Resource] = true
		labelText, fieldText := selecting.Selection(input.Selection).Texts()
		_, labelErr := labels.Parse(labelText)
		_, fieldErr := fields.ParseSelector(fieldText)
		err := errors.Join(labelErr, fieldErr)
		require(err == nil, "a selector of %s is invalid: %w", input.Resource, err)
	}
	return errors.Join(problems...)
}

// check covers the functions, which muxd cannot see.
func (v *View[P, O]) check() error {
	if v.Build == nil || v.OnError == nil {
		return errors.New("a view needs both Build and OnError")
	}
	return nil
}

// inputs begins with the primary.
func (v *View[P, O]) inputs() []muxd.ViewInput {
	return append([]muxd.ViewInput{{Selection: v.Primary}}, v.definition().Inputs...)
}
