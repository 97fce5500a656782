// Command kine serves etcd's API from SQLite, with kine's own packages and default settings.
// Upstream's command links every other database too. This one shares etcd's module, so that
// nearly all of it is compiled once for both.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"sync"
	"time"

	"github.com/k3s-io/kine/pkg/drivers"
	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/drivers/sqlite"
	"github.com/k3s-io/kine/pkg/server"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
)

func main() {
	address := flag.String("listen-address", "", "host:port")
	database := flag.String("database", "", "the SQLite file")
	version := flag.Bool("version", false, "print the name and exit")
	flag.Parse()
	if *version {
		fmt.Println("kine on SQLite")
		return
	}
	log.Fatal(serve(*address, *database))
}

func serve(address, database string) error {
	ctx := context.Background()
	_, backend, err := sqlite.New(ctx, &sync.WaitGroup{}, &drivers.Config{
		DataSourceName:       database + "?" + sqlite.DefaultParams,
		ConnectionPoolConfig: generic.ConnectionPoolConfig{MaxIdle: 20},
		CompactTimeout:       5 * time.Second,
		CompactMinRetain:     1000,
		CompactBatchSize:     1000,
		PollBatchSize:        500,
	})
	if err != nil {
		return err
	}
	if err := backend.Start(ctx); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	pings := keepalive.EnforcementPolicy{MinTime: embed.DefaultGRPCKeepAliveMinTime}
	rpc := grpc.NewServer(grpc.KeepaliveEnforcementPolicy(pings))
	server.New(backend, "http", 5*time.Second, "3.6.11").Register(rpc)
	return rpc.Serve(listener)
}
