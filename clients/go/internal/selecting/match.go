package selecting

import (
	"bytes"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/json"
)

// condition is one of the tests that an object must pass.
type condition struct {
	holds func(object map[string]any) bool
	// The paths that it reads, and values for them on both sides of the test. Nil is absence.
	paths   [][]string
	samples []any
}

// Matches takes an object's JSON. One without a namespace counts as cluster-scoped.
func (s Selection) Matches(data []byte) (bool, error) {
	object, conditions, err := s.prepare(data)
	fails := func(c condition) bool { return !c.holds(object) }
	return err == nil && !slices.ContainsFunc(conditions, fails), err
}

// MatchesAs is for the JSON of a T, which may have lost part of the object that it was decoded
// from. If the answer depends on such a part, it is false, and lost names that part.
func MatchesAs[T any](s Selection, data []byte) (matches bool, lost string, _ error) {
	object, conditions, err := s.prepare(data)
	if err != nil {
		return false, "", err
	}
	for _, c := range conditions {
		if path := lostPath[T](c, object); path != "" {
			lost = path
		} else if !c.holds(object) {
			return false, "", nil
		}
	}
	return lost == "", lost, nil
}

// lostPath looks for an object that has the opposite answer, and yet decodes to the same T.
func lostPath[T any](c condition, object map[string]any) string {
	seen, answer := through[T](object), c.holds(object)
	for _, path := range c.paths {
		for _, sample := range c.samples {
			other := with(object, path, sample)
			if seen != nil && c.holds(other) != answer && bytes.Equal(through[T](other), seen) {
				return strings.Join(path, ".")
			}
		}
	}
	return ""
}

// through returns what a T keeps of an object, or nil if that does not decode.
func through[T any](object map[string]any) []byte {
	value := new(T)
	data, err := json.Marshal(object)
	if err != nil || json.Unmarshal(data, value) != nil {
		return nil
	}
	data, _ = json.Marshal(value)
	return data
}

// with returns a copy in which the path has this value.
func with(object map[string]any, path []string, value any) map[string]any {
	changed := map[string]any{}
	maps.Copy(changed, object)
	if len(path) > 1 {
		below, _ := object[path[0]].(map[string]any)
		value = with(below, path[1:], value)
	}
	if changed[path[0]] = value; value == nil {
		delete(changed, path[0])
	}
	return changed
}

// prepare goes by the selectors' texts, since those are all that muxd knows of them.
func (s Selection) prepare(data []byte) (object map[string]any, conditions []condition, _ error) {
	labelText, fieldText := s.Texts()
	requirements, labelErr := labels.ParseToRequirements(labelText)
	terms, fieldErr := fields.ParseSelector(fieldText)
	if err := errors.Join(labelErr, fieldErr, json.Unmarshal(data, &object)); err != nil {
		return nil, nil, err
	}
	if len(s.Namespaces) > 0 {
		conditions = append(conditions, inNamespaces(s.Namespaces))
	}
	for _, requirement := range requirements {
		conditions = append(conditions, onLabel(requirement))
	}
	for _, term := range terms.Requirements() {
		conditions = append(conditions, onField(fieldOf(s.Resource, term.Field), term))
	}
	return object, conditions, nil
}

func inNamespaces(namespaces []string) condition {
	path := []string{"metadata", "namespace"}
	holds := func(object map[string]any) bool {
		namespace, _, _ := unstructured.NestedString(object, path...)
		return namespace == "" || slices.Contains(namespaces, namespace)
	}
	return condition{holds, [][]string{path}, []any{"?"}}
}

func onLabel(requirement labels.Requirement) condition {
	path := []string{"metadata", "labels", requirement.Key()}
	holds := func(object map[string]any) bool {
		set := labels.Set{}
		if value, ok, _ := unstructured.NestedString(object, path...); ok {
			set[requirement.Key()] = value
		}
		return requirement.Matches(set)
	}
	samples := []any{nil, "?", "0", strconv.FormatInt(math.MaxInt64, 10)}
	for _, value := range requirement.ValuesUnsorted() {
		samples = append(samples, value)
	}
	return condition{holds, [][]string{path}, samples}
}

func onField(f field, term fields.Requirement) condition {
	c := condition{samples: []any{nil, term.Value, term.Value + "?", false, true, int64(0), int64(1)}}
	c.holds = func(object map[string]any) bool {
		return (f.read(object) == term.Value) != (term.Operator == selection.NotEquals)
	}
	if number, err := strconv.ParseInt(term.Value, 10, 64); err == nil {
		c.samples = append(c.samples, number)
	}
	for _, path := range f.paths {
		c.paths = append(c.paths, strings.Split(path, "."))
	}
	return c
}
