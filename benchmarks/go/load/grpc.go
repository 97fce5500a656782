package main

import (
	"context"
	"fmt"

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

func (s Server) watchGRPC(after uint64, fieldSelector string) (Stream, error) {
	stream, err := s.subscribe(&pb.WatchRequest{
		Selections: []*pb.Selection{{Resource: s.Resource, FieldSelector: fieldSelector}},
		Start:      &pb.WatchRequest_AfterRevision{AfterRevision: after},
	})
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
	}, err
}

func (s Server) snapshotGRPC() (int, error) {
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
				return objects, nil
			}
		}
	}
	return objects, err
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
