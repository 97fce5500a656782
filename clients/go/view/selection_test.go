package view_test

import (
	"os"
	"testing"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/json"

	muxd "muxd.example/go"
	"muxd.example/go/view"
	"muxd.example/go/view/viewtest"
)

func evaluate(t *testing.T, selection muxd.Selection, primary any) (served bool, _ error) {
	data, err := json.Marshal(primary)
	if err != nil {
		t.Fatal(err)
	}
	v := listing()
	v.Primary = selection
	result, err := v.Evaluate(data, nil, nil)
	return len(result.Outputs) > 0, err
}

func TestEvaluateAppliesThePrimarysSelection(t *testing.T) {
	tenant := labels.Set{"tenant": "true"}
	for name, c := range map[string]struct {
		selection muxd.Selection
		primary   *thing
		want      bool
	}{
		"selected":        {muxd.Selection{Namespaces: []string{"b", "a"}, Labels: tenant.AsSelector()}, named("a", "p", tenant), true},
		"other namespace": {muxd.Selection{Namespaces: []string{"b"}}, named("a", "p", nil), false},
		"unlabelled":      {muxd.Selection{Labels: tenant.AsSelector()}, named("a", "p", nil), false},
		"no labels match": {muxd.Selection{Labels: labels.Nothing()}, named("a", "p", nil), false},
		"no fields match": {muxd.Selection{Fields: fields.Nothing()}, named("a", "p", nil), false},
		"nor do some":     {muxd.Selection{Fields: fields.AndSelectors(fields.Nothing(), fields.OneTermEqualSelector("metadata.name", "p"))}, named("a", "p", nil), false},
	} {
		if got, err := evaluate(t, c.selection, c.primary); got != c.want || err != nil {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

// The daemon's tests hold it to the same cases.
func TestFieldsMeanWhatTheyDoInTheDaemon(t *testing.T) {
	var cases []struct {
		Spelling string         `json:"spelling"`
		Selector string         `json:"selector"`
		Object   map[string]any `json:"object"`
		Selected bool           `json:"selected"`
	}
	data, err := os.ReadFile("testdata/fields.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(data, &cases); err != nil || len(cases) == 0 {
		t.Fatal("no cases: ", err)
	}
	for _, c := range cases {
		c.Object["metadata"] = map[string]any{"namespace": "a", "name": "p"}
		selection := muxd.Selection{Resource: c.Spelling, Fields: fields.ParseSelectorOrDie(c.Selector)}
		if got, err := evaluate(t, selection, c.Object); got != c.Selected || err != nil {
			t.Errorf("as the primary, %+v: got %v, %v", c, got, err)
		}

		input := view.Input[thing]{Selection: selection}
		v := listing(input.Named("a", "p"))
		v.Inputs = []view.AnyInput{input}
		v.Build = func(p *thing, related view.Related) ([]view.Output[thing], error) {
			if found, err := input.In(related); len(found) == 0 {
				return nil, err
			}
			return view.One(p), nil
		}
		result := viewtest.Build(t, v, named("a", "p", nil), viewtest.Cluster{Objects: map[string][]any{c.Spelling: {c.Object}}})
		if got := len(result.Outputs) > 0; got != c.Selected || result.Failure != nil {
			t.Errorf("as an input, %+v: got %v, %v", c, got, result.Failure)
		}
	}
}
