// Package viewtest runs a view's functions on objects that a test supplies, without a daemon.
package viewtest

import (
	"errors"
	"maps"
	"path"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	muxd "muxd.example/go"
	"muxd.example/go/internal/selecting"
	"muxd.example/go/view"
)

// Cluster is what a view's lookups can find.
type Cluster struct {
	// Objects are keyed by resource, spelled as in the view. Those without a namespace count as
	// cluster-scoped.
	Objects map[string][]any
	// Absent names the optional inputs to build without.
	Absent []string
}

// Build returns what muxd would serve for a primary, but for the resourceVersion: nothing, if the
// view does not select it. Build sees only what Related asked for and the inputs select. The test
// fails if OnError does.
func Build[P, O any](t testing.TB, v *view.View[P, O], primary *P, cluster Cluster) view.Result[O] {
	t.Helper()
	data, err := json.Marshal(primary)
	if err != nil {
		t.Fatal(err)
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
		inInput, inputErr := selecting.Selection(input).Matches(data)
		inLookup, lookupErr := selecting.Selection(wanted).Matches(data)
		if err := errors.Join(inputErr, lookupErr); err != nil {
			return nil, err
		}
		if inInput && inLookup && (lookup.Name == "" || lookup.Name == object.GetName()) {
			byKey[path.Join(object.GetNamespace(), object.GetName())] = data
		}
	}
	var found [][]byte
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		found = append(found, byKey[key])
	}
	return found, nil
}

func encode(value any) ([]byte, *unstructured.Unstructured, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, nil, err
	}
	object := &unstructured.Unstructured{}
	return data, object, json.Unmarshal(data, &object.Object)
}
