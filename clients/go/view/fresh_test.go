package view_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"

	muxd "muxd.example/go"
	"muxd.example/go/internal/standin"
	"muxd.example/go/muxdv1"
	"muxd.example/go/view"
)

// quiet is a muxd whose view stands at the input revision 5. The first proof that it is asked for
// finds a new primary, which the worker is given before the view moves on.
type quiet struct {
	muxdv1.UnimplementedMuxdServiceServer
	built, arrive, related chan struct{}
	proofs                 chan string
	arrived                atomic.Bool
}

func (q *quiet) Derive(stream muxdv1.MuxdService_DeriveServer) error {
	task := &muxdv1.DeriveResponse{
		Objects: [][]byte{[]byte(`{"metadata":{"namespace":"a","name":"p"}}`)},
		Tasks:   []*muxdv1.Task{{Id: 1, Type: muxdv1.TaskType_TASK_TYPE_RELATED}},
	}
	_, _ = stream.Recv()
	// A task's answer shows that the worker has read the message that it came in.
	_ = stream.Send(&muxdv1.DeriveResponse{Built: &muxdv1.ViewBuilt{Revision: 599999007}, Tasks: []*muxdv1.Task{{}}})
	_, _ = stream.Recv()
	close(q.built)
	<-q.arrive
	_ = stream.Send(task)
	_, _ = stream.Recv()
	close(q.related)
	<-stream.Context().Done()
	return nil
}

func (q *quiet) List(_ context.Context, r *muxdv1.ListRequest) (*muxdv1.ListResponse, error) {
	if at := r.Consistency.GetAtLeast(); at != 0 {
		<-q.related
		return &muxdv1.ListResponse{Revision: at}, nil
	}
	return &muxdv1.ListResponse{Revision: 599999007}, nil
}

func (q *quiet) Progress(_ context.Context, r *muxdv1.ProgressRequest) (*muxdv1.ProgressResponse, error) {
	q.proofs <- fmt.Sprint(r.Selections[0].Namespaces, r.Selections[1].Namespaces)
	if !q.arrived.Swap(true) {
		close(q.arrive)
	}
	return &muxdv1.ProgressResponse{Changed: 8}, nil
}

func TestCatchUpProvesANamespaceUntilALookupLeavesIt(t *testing.T) {
	for namespace, want := range map[string][]string{"a": {"[a] [a]"}, "b": {"[a] [a]", "[a] [a b]"}} {
		q := &quiet{built: make(chan struct{}), arrive: make(chan struct{}), related: make(chan struct{}), proofs: make(chan string, 9)}
		client, err := muxd.NewClient(muxd.Config{Servers: []string{standin.Serve(t, q)}})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(client.Close)
		worker := &view.Worker[thing, thing]{Client: client, View: listing(parts.Named(namespace, "x")), Log: slog.New(slog.DiscardHandler)}
		worker.View.PrimaryName = func(name string) string { return name }
		go worker.Run(t.Context())
		standin.Receive(t, q.built)

		at, err := worker.CatchUp(t.Context(), "a")

		close(q.proofs)
		var proofs []string
		for proof := range q.proofs {
			proofs = append(proofs, proof)
		}
		if at != "899999007" || err != nil || !slices.Equal(proofs, want) {
			t.Errorf("with a lookup in %s: reached %s after %q: %v", namespace, at, proofs, err)
		}
	}
}
