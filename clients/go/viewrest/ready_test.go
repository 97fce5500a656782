package viewrest_test

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	muxd "muxd.example/go"
	"muxd.example/go/view"
	"muxd.example/go/viewrest"
)

type conditioned struct {
	viewrest.REST
	state muxd.SourceState
}

func (c *conditioned) GroupResource() schema.GroupResource { return schema.GroupResource{} }

func (c *conditioned) Condition() view.Condition {
	return view.Condition{State: c.state, Served: c.state == muxd.SourceLive}
}

func TestReadiness(t *testing.T) {
	const live, building, missing, failing = muxd.SourceLive, muxd.SourceSyncing, muxd.SourceMissing, muxd.SourceStale
	a, b := &conditioned{}, &conditioned{}
	check := viewrest.Readiness(a, b)
	for i, step := range []struct {
		a, b  muxd.SourceState
		ready bool
	}{
		{building, building, false},
		{live, building, false},
		{live, failing, true},
		{live, building, true}, // One rebuild takes no replica out of service.
		{building, building, false},
		{live, building, false},
		{live, missing, true},
		{failing, missing, false},
		{missing, missing, true},
	} {
		a.state, b.state = step.a, step.b
		if err := check.Check(nil); (err == nil) != step.ready {
			t.Errorf("step %d: got %v", i, err)
		}
	}
}
