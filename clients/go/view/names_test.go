package view_test

import (
	"errors"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	muxd "muxd.example/go"
	"muxd.example/go/view"
	"muxd.example/go/view/viewtest"
)

func TestMapHasOneOutputWhateverItsFunctionDoes(t *testing.T) {
	mapped := view.Map(muxd.Selection{Resource: "things"}, "1", func(p *thing) (*thing, error) {
		switch p.Text {
		case "fail":
			return nil, errors.New("the password is wrong")
		case "panic":
			panic("the password is wrong")
		case "nothing":
			return nil, nil
		case "rename":
			return named("", "other", nil), nil
		case "move":
			return named("b", "", nil), nil
		}
		return &thing{Text: "made"}, nil
	})
	for _, text := range []string{"", "fail", "panic", "nothing", "rename", "move"} {
		primary := named("a", "p", labels.Set{"color": "red"})
		primary.Text = text
		outputs := viewtest.Build(t, mapped, primary, viewtest.Cluster{}).Outputs
		if len(outputs) != 1 || outputs[0].Object.Namespace != "a" || outputs[0].Object.Name != "p" {
			t.Fatalf("%s: got %+v", text, outputs)
		}
		got := outputs[0].Object
		why, failed := got.Annotations[view.ErrorAnnotation]
		if failed != (text != "") || failed != (got.Labels["color"] == "red") || failed == (got.Text == "made") || strings.Contains(why, "password") {
			t.Errorf("%s: got %+v", text, got)
		}
	}
}

func TestAMisnamedPrimaryIsAProblemAndStopsNothing(t *testing.T) {
	v := listing()
	v.PrimaryName = func(name string) string { return "db-" + name }
	result := viewtest.Build(t, v, &thing{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "p"}}, viewtest.Cluster{})
	if len(result.Outputs) != 0 || result.Failure == nil || !strings.Contains(result.Failure.Error(), "PrimaryName") {
		t.Errorf("got %+v", result)
	}
}
