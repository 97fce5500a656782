package view_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	muxd "muxd.example/go"
	"muxd.example/go/internal/standin"
	"muxd.example/go/muxdv1"
	"muxd.example/go/view"
	"muxd.example/go/view/viewtest"
)

type thing struct {
	metav1.ObjectMeta `json:"metadata"`
	Text              string `json:"text"`
}

func named(namespace, name string, set labels.Set) *thing {
	return &thing{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: set}}
}

var parts = view.Input[thing]{Selection: muxd.Selection{Resource: "parts", Namespaces: []string{"a", "b"}}, Optional: true}

// listing says in its output what the lookups found, or why it failed.
func listing(lookups ...view.Lookup) *view.View[thing, thing] {
	say := func(p *thing, text string) []view.Output[thing] {
		return view.One(&thing{metav1.ObjectMeta{Name: p.Name}, text})
	}
	return &view.View[thing, thing]{
		Primary: muxd.Selection{Resource: "things"},
		Inputs:  []view.AnyInput{parts},
		Related: func(*thing) ([]view.Lookup, error) { return lookups, nil },
		Build: func(p *thing, related view.Related) ([]view.Output[thing], error) {
			switch {
			case parts.Absent(related):
				return say(p, "absent"), nil
			case p.Text == "panic":
				panic("boom")
			case p.Text == "silent":
				return nil, errors.New("")
			case p.Text == "nameless":
				return view.One(&thing{}), nil
			case p.Text == "twice":
				return append(say(p, ""), say(p, "")...), nil
			}
			found, err := parts.In(related)
			var keys []string
			for _, part := range found {
				keys = append(keys, part.Namespace+"/"+part.Name)
			}
			return say(p, strings.Join(keys, " ")), err
		},
		OnError: func(p *thing, err error) []view.Output[thing] { return say(p, "failed: "+err.Error()) },
	}
}

func TestLookups(t *testing.T) {
	red := labels.Set{"color": "red"}
	cluster := viewtest.Cluster{Objects: map[string][]any{
		"parts": {named("b", "x", red), named("a", "y", red), named("a", "x", nil), named("unselected", "x", red)},
	}}
	for want, lookups := range map[string][]view.Lookup{
		"a/x":     {parts.Named("a", "x")},
		"a/y b/x": {parts.Labeled("", red)},
		"a/y a/x": {parts.Labeled("a", red), parts.Named("a", "")},
		"":        {parts.Named("unselected", "x"), {Input: "parts", Labels: labels.Nothing()}},
		`failed: related looks in "other", which is not an input`: {{Input: "other"}},
	} {
		if got := viewtest.Build(t, listing(lookups...), named("a", "p", nil), cluster).Outputs[0].Object.Text; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	cluster.Absent = []string{"parts"}
	if got := viewtest.Build(t, listing(), named("a", "p", nil), cluster).Outputs[0].Object.Text; got != "absent" {
		t.Errorf("without the input, got %q", got)
	}
}

func TestFailuresGoToOnError(t *testing.T) {
	for text, want := range map[string]string{"panic": "panic: boom", "nameless": "unusable name", "twice": "two outputs"} {
		primary := named("a", "p", nil)
		primary.Text = text
		result := viewtest.Build(t, listing(), primary, viewtest.Cluster{})
		if got := result.Outputs[0].Object; result.Failure == nil || !strings.Contains(got.Text, want) || got.Namespace != "a" {
			t.Errorf("%s: got %+v", text, got)
		}
	}
}

// daemon plays each script on one stream of Derive.
type daemon struct {
	muxdv1.UnimplementedMuxdServiceServer
	scripts chan func(muxdv1.MuxdService_DeriveServer) error
}

func (d daemon) Derive(stream muxdv1.MuxdService_DeriveServer) error {
	if _, err := stream.Recv(); err != nil {
		return err
	}
	return (<-d.scripts)(stream)
}

func TestWorkerAnswersAndRegistersAgainUntilRefused(t *testing.T) {
	answers := make(chan []*muxdv1.TaskResult, 1)
	d := daemon{scripts: make(chan func(muxdv1.MuxdService_DeriveServer) error, 3)}
	d.scripts <- func(muxdv1.MuxdService_DeriveServer) error { return status.Error(codes.AlreadyExists, "taken") }
	d.scripts <- func(stream muxdv1.MuxdService_DeriveServer) error {
		_ = stream.Send(&muxdv1.DeriveResponse{
			Objects: [][]byte{[]byte(`{"text":"panic"}`), []byte(`{"text":"silent"}`), []byte(`{"metadata":{"name":"odd"},"text":5}`)},
			Tasks: []*muxdv1.Task{
				{Id: 1, Type: muxdv1.TaskType_TASK_TYPE_BUILD, Primary: 0},
				{Id: 2, Type: muxdv1.TaskType_TASK_TYPE_BUILD, Primary: 1},
				{Id: 3, Type: muxdv1.TaskType_TASK_TYPE_BUILD, Primary: 2},
				{Id: 4, Type: muxdv1.TaskType_TASK_TYPE_ON_ERROR, Primary: 2, Error: "why"},
			},
			Problems: []*muxdv1.ViewProblem{{Primary: "a/odd", Message: "contested"}},
		})
		request, err := stream.Recv()
		answers <- request.GetResults()
		return err
	}
	d.scripts <- func(muxdv1.MuxdService_DeriveServer) error { return status.Error(codes.InvalidArgument, "bad") }

	client, err := muxd.NewClient(muxd.Config{Servers: []string{standin.Serve(t, d)}})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()

	var log strings.Builder
	worker := &view.Worker[thing, thing]{Client: client, View: listing(), Log: slog.New(slog.NewTextHandler(&log, nil))}
	if err := worker.Run(ctx); status.Code(err) != codes.InvalidArgument {
		t.Fatalf("Run returned %v", err)
	}

	results := <-answers
	if slices.ContainsFunc(results[:3], func(r *muxdv1.TaskResult) bool { return r.Error == "" }) {
		t.Errorf("a failure passed for success: %v", results)
	}
	if got := string(results[3].Outputs[0].Object); !strings.Contains(got, `"name":"odd"`) || !strings.Contains(got, `"text":"failed: why"`) {
		t.Errorf("OnError gave %s", got)
	}
	if !strings.Contains(log.String(), "contested") {
		t.Errorf("the problem is not in the log:\n%s", &log)
	}
}

func TestOnErrorIsRequired(t *testing.T) {
	worker := &view.Worker[thing, thing]{View: listing()}
	worker.View.OnError = nil
	if worker.Run(t.Context()) == nil {
		t.Error("the worker ran")
	}
}
