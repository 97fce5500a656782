package muxd

import (
	"context"
	"net"
	"time"

	"google.golang.org/grpc"
	grpcbackoff "google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"muxd.example/go/muxdv1"
)

const (
	// A legal 1 MB ConfigMap can be 6 MB as JSON, and may come with its previous state.
	maxMessageBytes = 32 << 20
	// All that muxd may send ahead of a consumer that has stopped reading.
	streamWindowBytes = 2 << 20
)

// replica is one server. Its connection is made on first use, and remade when it breaks.
type replica struct {
	muxdv1.MuxdServiceClient
	conn *grpc.ClientConn
	next *replica // The replicas of a client form a ring.
}

func newReplica(addr address, transport credentials.TransportCredentials) (*replica, error) {
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithUserAgent("muxd-go"),
		grpc.WithDisableServiceConfig(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)),
		grpc.WithInitialWindowSize(streamWindowBytes),
		grpc.WithInitialConnWindowSize(4 * streamWindowBytes),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{
			Time:    15 * time.Second,
			Timeout: 10 * time.Second,
		}),
		// Calls fail while gRPC waits to dial again, and by default it waits up to two minutes.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           grpcbackoff.Config{BaseDelay: firstDelay, Multiplier: 2, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 5 * time.Second,
		}),
	}
	if addr.local {
		// Dialling it ourselves keeps proxies away from a token that may be in the clear.
		options = append(options, grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, addr.network, addr.location)
		}))
	}
	// Passing a name through has it resolved at each dial, so a server that moves is found at once.
	target := "passthrough:///" + addr.location
	if addr.network == "unix" {
		target = "passthrough:///localhost"
	}
	conn, err := grpc.NewClient(target, options...)
	if err != nil {
		return nil, err
	}
	return &replica{MuxdServiceClient: muxdv1.NewMuxdServiceClient(conn), conn: conn}, nil
}
