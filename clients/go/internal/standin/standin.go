// Package standin is a muxd for unit tests, which sends what a test tells it to.
package standin

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"muxd.example/go/muxdv1"
)

// Patience is how long a test waits for something that should happen at once.
const Patience = 20 * time.Second

// Server hands each call to the test, which answers it.
type Server struct {
	muxdv1.UnimplementedMuxdServiceServer
	Address string
	Stop    func()

	t       *testing.T
	streams chan *Stream
	calls   chan *Call
}

// Start serves on a free port of loopback, until the test ends.
func Start(t *testing.T) *Server { return Listen(t, "tcp", "127.0.0.1:0") }

// Listen is Start on a given address.
func Listen(t *testing.T, network, address string) *Server {
	listener, err := net.Listen(network, address)
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	s := &Server{
		Address: listener.Addr().String(), Stop: server.Stop,
		t: t, streams: make(chan *Stream), calls: make(chan *Call),
	}
	muxdv1.RegisterMuxdServiceServer(server, s)
	go server.Serve(listener)
	t.Cleanup(server.Stop)
	return s
}

// Serve runs a test's own service until the test ends, and returns its address.
func Serve(t *testing.T, service muxdv1.MuxdServiceServer) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	muxdv1.RegisterMuxdServiceServer(server, service)
	go server.Serve(listener)
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

// Receive waits for a value, and fails the test if none comes.
func Receive[T any](t *testing.T, values <-chan T) T {
	t.Helper()
	select {
	case value := <-values:
		return value
	case <-time.After(Patience):
		t.Fatal("timed out")
		panic("unreachable")
	}
}

// Stream is one call of Watch.
type Stream struct {
	grpc.ServerStreamingServer[muxdv1.WatchResponse]
	Request *muxdv1.WatchRequest
	end     chan error
}

// Accept waits for a Watch, and opens it with each resource as it was spelled, or "cm" resolved.
func (s *Server) Accept() *Stream {
	s.t.Helper()
	stream := s.NextStream()
	opening := &muxdv1.WatchResponse{}
	for _, selection := range stream.Request.Selections {
		name := selection.Resource
		if name == "cm" {
			name = "configmaps"
		}
		opening.Resources = append(opening.Resources, &muxdv1.Resource{Name: name, Version: "v1", Kind: "Thing"})
	}
	_ = stream.Send(opening)
	return stream
}

// NextStream waits for a Watch, and leaves it unopened.
func (s *Server) NextStream() *Stream {
	s.t.Helper()
	return Receive(s.t, s.streams)
}

// Batch sends events in one response. If the client has gone, its test fails by waiting for them.
func (s *Stream) Batch(events ...*muxdv1.Event) { _ = s.Send(&muxdv1.WatchResponse{Events: events}) }

// End ends the stream with an error, or cleanly with nil.
func (s *Stream) End(err error) { s.end <- err }

// Watch implements the service.
func (s *Server) Watch(request *muxdv1.WatchRequest, out grpc.ServerStreamingServer[muxdv1.WatchResponse]) error {
	stream := &Stream{out, request, make(chan error, 1)}
	return handOver(out.Context(), s.streams, stream, stream.end)
}

// Call is one unary call.
type Call struct {
	Request       any
	Authorization []string
	response      any
	end           chan error
}

// NextCall waits for a unary call.
func (s *Server) NextCall() *Call {
	s.t.Helper()
	return Receive(s.t, s.calls)
}

// Answer ends the call with a response, or with an error.
func (c *Call) Answer(response any) {
	err, _ := response.(error)
	c.response = response
	c.end <- err
}

// List implements the service.
func (s *Server) List(ctx context.Context, request *muxdv1.ListRequest) (*muxdv1.ListResponse, error) {
	return unary[muxdv1.ListResponse](ctx, s, request)
}

// Get implements the service.
func (s *Server) Get(ctx context.Context, request *muxdv1.GetRequest) (*muxdv1.GetResponse, error) {
	return unary[muxdv1.GetResponse](ctx, s, request)
}

// Progress implements the service.
func (s *Server) Progress(ctx context.Context, request *muxdv1.ProgressRequest) (*muxdv1.ProgressResponse, error) {
	return unary[muxdv1.ProgressResponse](ctx, s, request)
}

// Status implements the service.
func (s *Server) Status(ctx context.Context, request *muxdv1.StatusRequest) (*muxdv1.StatusResponse, error) {
	return unary[muxdv1.StatusResponse](ctx, s, request)
}

func unary[Out any](ctx context.Context, s *Server, request any) (*Out, error) {
	call := &Call{Request: request, Authorization: metadata.ValueFromIncomingContext(ctx, "authorization"), end: make(chan error, 1)}
	if err := handOver(ctx, s.calls, call, call.end); err != nil {
		return nil, err
	}
	return call.response.(*Out), nil
}

func handOver[T any](ctx context.Context, to chan<- T, call T, end <-chan error) error {
	for {
		select {
		case to <- call:
			to = nil
		case err := <-end:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Event makes an event, such as Event("ADDED", "secrets/a", 7) or Event("SYNCED", "", 7). Its
// object is in the namespace "default", and its cursor is "c" followed by the revision.
func Event(kind, key string, revision uint64) *muxdv1.Event {
	event := &muxdv1.Event{
		Type:     muxdv1.EventType(muxdv1.EventType_value["EVENT_TYPE_"+kind]),
		Revision: revision,
		Cursor:   fmt.Sprint("c", revision),
	}
	var isObject bool
	if event.Resource, event.Name, isObject = strings.Cut(key, "/"); isObject {
		event.Namespace, event.Uid = "default", "uid-"+event.Name
		event.Object = fmt.Appendf(nil,
			`{"apiVersion":"v1","kind":"Thing","metadata":{"name":%q,"resourceVersion":"%d"}}`, event.Name, revision)
	}
	return event
}

// WideEvent is Event with a revision that does not fit in 64 bits.
func WideEvent(kind, key, revision string) *muxdv1.Event {
	event := Event(kind, key, 0)
	event.WideRevision, event.Cursor = revision, "c"+revision
	event.Object = bytes.Replace(event.Object, []byte(`"0"`), []byte(`"`+revision+`"`), 1)
	return event
}
