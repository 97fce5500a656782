// Package viewtest runs a view's functions on objects that a test supplies, without a daemon.
package viewtest

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/json"

	muxd "muxd.example/go"
	"muxd.example/go/view"
)

// Cluster is what a view's lookups can find.
type Cluster struct {
	// Objects are keyed by resource, spelled as in the view. Those without a namespace count as
	// cluster-scoped. Field selectors are read as JSON paths.
	Objects map[string][]any
	// Absent names the optional inputs to build without.
	Absent []string
}

// Build returns what muxd would serve for a primary, but for the resourceVersion. Build sees only
// what Related asked for and the inputs select. The test fails if OnError does.
func Build[P, O any](t testing.TB, v *view.View[P, O], primary *P, cluster Cluster) view.Result[O] {
	t.Helper()
	data, object, err := encode(primary)
	if err != nil {
		t.Fatal(err)
	}
	if !selects(v.Primary, object) {
		return view.Result[O]{}
	}
	result, err := v.Evaluate(data, cluster.find, cluster.Absent)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func (c Cluster) find(input muxd.Selection, lookup view.Lookup) ([][]byte, error) {
	wanted := muxd.Select(lookup.Namespace, lookup.Input)[0]
	wanted.Labels = lookup.Labels
	byKey := map[string][]byte{}
	for _, candidate := range c.Objects[lookup.Input] {
		data, object, err := encode(candidate)
		if err != nil {
			return nil, err
		}
		if selects(input, object) && selects(wanted, object) && (lookup.Name == "" || lookup.Name == object.GetName()) {
			byKey[path.Join(object.GetNamespace(), object.GetName())] = data
		}
	}
	var found [][]byte
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		found = append(found, byKey[key])
	}
	return found, nil
}

func selects(s muxd.Selection, object *unstructured.Unstructured) bool {
	if namespace := object.GetNamespace(); namespace != "" && len(s.Namespaces) > 0 && !slices.Contains(s.Namespaces, namespace) {
		return false
	}
	if s.Labels != nil && !s.Labels.Matches(labels.Set(object.GetLabels())) {
		return false
	}
	if s.Fields == nil {
		return true
	}
	values := fields.Set{}
	for _, term := range s.Fields.Requirements() {
		if value, ok, _ := unstructured.NestedFieldNoCopy(object.Object, strings.Split(term.Field, ".")...); ok {
			values[term.Field] = fmt.Sprint(value)
		}
	}
	return s.Fields.Matches(values)
}

func encode(value any) ([]byte, *unstructured.Unstructured, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, nil, err
	}
	object := &unstructured.Unstructured{}
	return data, object, json.Unmarshal(data, &object.Object)
}
