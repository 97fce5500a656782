package main

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "muxd.example/go/muxdv1"
)

func (s Server) dial() (pb.MuxdServiceClient, error) {
	conn, err := grpc.NewClient("passthrough:///"+s.Address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(32<<20)))
	return pb.NewMuxdServiceClient(conn), err
}

// subscribe reads past the first response, which only names the resources.
func (s Server) subscribe(request *pb.WatchRequest) (pb.MuxdService_WatchClient, error) {
	client, err := s.dial()
	if err != nil {
		return nil, err
	}
	stream, err := client.Watch(context.Background(), request)
	if err == nil {
		_, err = stream.Recv()
	}
	return stream, err
}

func (s Server) watchGRPC(after uint64, selector Selector) (Stream, error) {
	request := &pb.WatchRequest{
		Order: pb.Order_ORDER_REVISION,
		Start: &pb.WatchRequest_AfterRevision{AfterRevision: after},
	}
	for _, resource := range strings.Split(s.Resource, ",") {
		request.Selections = append(request.Selections,
			&pb.Selection{Resource: resource, FieldSelector: selector.Field, LabelSelector: selector.Label})
	}
	stream, err := s.subscribe(request)
	return changes(stream), err
}

func changes(stream pb.MuxdService_WatchClient) Stream {
	return func(revisions []uint64) ([]uint64, error) {
		response, err := stream.Recv()
		for _, event := range response.GetEvents() {
			switch event.Type {
			case pb.EventType_EVENT_TYPE_ADDED, pb.EventType_EVENT_TYPE_MODIFIED, pb.EventType_EVENT_TYPE_DELETED:
				revisions = append(revisions, event.Revision)
			case pb.EventType_EVENT_TYPE_RESET:
				return revisions, fmt.Errorf("reset: %s", event.Message)
			}
		}
		return revisions, err
	}
}

func (s Server) snapshotGRPC() (int, error) {
	_, objects, err := s.pastSnapshot()
	return objects, err
}

// pastSnapshot subscribes, and counts the objects that come before the first change.
func (s Server) pastSnapshot() (pb.MuxdService_WatchClient, int, error) {
	stream, err := s.subscribe(&pb.WatchRequest{Selections: []*pb.Selection{{Resource: s.Resource}}})
	objects := 0
	for err == nil {
		var response *pb.WatchResponse
		response, err = stream.Recv()
		for _, event := range response.GetEvents() {
			switch event.Type {
			case pb.EventType_EVENT_TYPE_ADDED:
				objects++
			case pb.EventType_EVENT_TYPE_SYNCED:
				return stream, objects, nil
			}
		}
	}
	return nil, objects, err
}

func (s Server) listGRPC() (int, error) {
	client, err := s.dial()
	if err != nil {
		return 0, err
	}
	request := &pb.ListRequest{Selections: []*pb.Selection{{Resource: s.Resource}}}
	for objects := 0; ; {
		page, err := client.List(context.Background(), request)
		objects += len(page.GetObjects())
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			return objects, err
		}
	}
}
