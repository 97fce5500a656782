package muxd

import (
	"context"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"muxd.example/go/muxdv1"
)

// ViewDefinition is what muxd knows of a view. Package view makes one from typed functions.
type ViewDefinition struct {
	Resource         schema.GroupVersionResource
	Kind             string
	ClusterScoped    bool
	CodeVersion      string
	Primary          Selection
	Inputs           []ViewInput
	Writable         bool
	SelectableFields []string
	// WideRevisions says that the worker reads ViewBuilt.WideRevision.
	WideRevisions bool
}

// ViewInput is a resource that a view's lookups can read.
type ViewInput struct {
	Selection
	// Optional builds the view without it while it is not installed, is forbidden, or has stalled.
	Optional bool
	// Deadline is how long an optional input may stall the view. Zero means ten seconds.
	Deadline time.Duration
}

// Deriver is the worker's side of Derive. Its methods are called one at a time.
type Deriver interface {
	// Handle answers the tasks of one message, and takes note of its news.
	Handle(*muxdv1.DeriveResponse) []*muxdv1.TaskResult
	// Lost is told why a registration failed or ended, before the next is tried.
	Lost(error)
}

// Derive keeps a view registered until ctx ends, the client closes, or muxd finds the definition
// invalid. Most programs use package view instead.
func (c *Client) Derive(ctx context.Context, definition ViewDefinition, deriver Deriver) error {
	ctx, cancel := c.bind(ctx)
	defer cancel(nil)
	var delay backoff
	for {
		r, began := c.current.Load(), time.Now()
		err := c.deriveOnce(ctx, r, definition, deriver)
		switch {
		case ctx.Err() != nil:
			return ended(ctx)
		case status.Code(err) == codes.InvalidArgument:
			return err
		case IsRetryable(err):
			c.failed(r)
		}
		deriver.Lost(err)
		if time.Since(began) > maxDelay {
			delay = backoff{}
		}
		if err := sleep(ctx, delay.next()); err != nil {
			return err
		}
	}
}

func (c *Client) deriveOnce(ctx context.Context, r *replica, definition ViewDefinition, deriver Deriver) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ctx, _, err := c.token.attach(ctx)
	if err != nil {
		return err
	}
	stream, err := r.Derive(ctx)
	if err != nil {
		return c.explain(ctx, err)
	}
	requests := []*muxdv1.DeriveRequest{{Definition: definition.encode()}}
	for {
		for _, request := range requests {
			// EOF means that muxd has hung up, and Recv knows why.
			if err := stream.Send(request); err != nil && err != io.EOF {
				return c.explain(ctx, err)
			}
		}
		response, err := stream.Recv()
		if err != nil {
			return c.explain(ctx, err)
		}
		requests = pack(deriver.Handle(response))
	}
}

// pack groups results into messages of about 1 MiB. One task can have a far larger answer.
func pack(results []*muxdv1.TaskResult) (requests []*muxdv1.DeriveRequest) {
	room := 0
	for _, result := range results {
		size := proto.Size(result)
		if size >= room {
			requests, room = append(requests, &muxdv1.DeriveRequest{}), 1<<20
		}
		last := requests[len(requests)-1]
		last.Results, room = append(last.Results, result), room-size
	}
	return requests
}

func (d ViewDefinition) encode() *muxdv1.ViewDefinition {
	return &muxdv1.ViewDefinition{
		Group:         d.Resource.Group,
		Version:       d.Resource.Version,
		Plural:        d.Resource.Resource,
		Kind:          d.Kind,
		ClusterScoped: d.ClusterScoped,
		CodeVersion:   d.CodeVersion,
		Primary:       d.Primary.encode(),
		Inputs: convert(d.Inputs, func(i ViewInput) *muxdv1.ViewInput {
			return &muxdv1.ViewInput{Selection: i.encode(), Optional: i.Optional, DeadlineSeconds: i.Deadline.Seconds()}
		}),
		Writable:         d.Writable,
		SelectableFields: d.SelectableFields,
		WideRevisions:    d.WideRevisions,
	}
}
