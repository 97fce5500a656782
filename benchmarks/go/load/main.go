// Command load opens many watches, or reads one large list, over HTTP/1.1 or muxd's gRPC.
//
// As a watcher, it prints a line once every watch is open. Each line of its input is then a Round:
// the writes that were made since the last. It answers each with a Report, and ends with its input.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
)

// A Server is where to connect, and what to ask it for.
type Server struct {
	Address string
	TLS     *tls.Config // Nil for plain TCP.
	Token   string
	// The collection's path for HTTP, or the resource's name for gRPC.
	Resource string
}

func main() {
	log.SetFlags(0)
	var server Server
	flag.StringVar(&server.Address, "address", "", "the server's host:port")
	flag.StringVar(&server.Resource, "resource", "", "a collection's path, or with -grpc a resource")
	caFile := flag.String("ca-file", "", "use TLS over HTTP, and trust this CA")
	useGRPC := flag.Bool("grpc", false, "watch over gRPC")
	watchers := flag.Int("watchers", 1, "how many watches to open, each on a connection of its own")
	after := flag.Uint64("after", 0, "the revision to watch from")
	byNode := flag.Bool("by-node", false, "watcher i selects spec.nodeName=node-i")
	list := flag.String("list", "", "list instead: http, http-paged, watch-list, grpc or grpc-snapshot")
	flag.Parse()
	server.Token = os.Getenv("LOAD_TOKEN")

	var err error
	if server.TLS, err = trusting(*caFile); err != nil {
		log.Fatal(err)
	}
	open := server.watchHTTP
	if *useGRPC {
		open = server.watchGRPC
	}
	if *list != "" {
		err = runList(server, *list)
	} else {
		err = runWatch(open, *watchers, *after, *byNode)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func runWatch(open Opener, count int, after uint64, byNode bool) error {
	crowd, err := Gather(open, count, after, byNode)
	if err != nil {
		return err
	}
	input, output := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	if err := output.Encode(map[string]int{"open": count}); err != nil {
		return err
	}
	for {
		var round Round
		if err := input.Decode(&round); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := output.Encode(crowd.Settle(round)); err != nil {
			return err
		}
	}
}

func runList(server Server, how string) error {
	list, known := map[string]func() (int, error){
		"http":          server.listWhole,
		"http-paged":    server.listPages,
		"watch-list":    server.watchList,
		"grpc":          server.listGRPC,
		"grpc-snapshot": server.snapshotGRPC,
	}[how]
	if !known {
		return fmt.Errorf("unknown kind of list %q", how)
	}
	objects, err := list()
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(map[string]int{"objects": objects})
}

func trusting(caFile string) (*tls.Config, error) {
	if caFile == "" {
		return nil, nil
	}
	pem, err := os.ReadFile(caFile)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s has no certificate", caFile)
	}
	// Handshakes are not what is measured, so they take the cheapest key exchange.
	return &tls.Config{RootCAs: roots, CurvePreferences: []tls.CurveID{tls.X25519}}, nil
}
