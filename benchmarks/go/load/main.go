// Command load opens many watches, or reads one large list, over HTTP/1.1 or muxd's gRPC.
//
// As a crowd, it prints a line once every watch is open. Each line of its input is then a Round:
// the writes that were made since the last. It answers each with a Report, and ends with its input.
// Its other roles converse in the same way.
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
	"net"
	"os"
	"time"
)

// A Server is where to connect, and what to ask it for.
type Server struct {
	Address string
	TLS     *tls.Config // Nil for plain TCP.
	Token   string
	// The collection's path for HTTP, or the resource's name for gRPC.
	Resource string
	Gzip     bool

	spare chan net.Conn // Connections that were made ahead of their requests.
}

func main() {
	log.SetFlags(0)
	var server Server
	var plan Plan
	flag.StringVar(&server.Address, "address", "", "the server's host:port")
	flag.StringVar(&server.Resource, "resource", "", "a collection's path, or with -grpc resources to merge, with commas")
	caFile := flag.String("ca-file", "", "use TLS over HTTP, and trust this CA")
	useGRPC := flag.Bool("grpc", false, "watch over gRPC")
	outputs := flag.Int("outputs", 0, "watch a view over gRPC, of which every write changes this many outputs")
	flag.IntVar(&plan.Watchers, "watchers", 1, "how many watches to open, each on a connection of its own")
	flag.Uint64Var(&plan.After, "after", 0, "the revision to watch from")
	flag.StringVar(&plan.By, "by", "", "watcher i selects the objects of node or shard i")
	list := flag.String("list", "", "list instead: http, http-paged, watch-list, grpc or grpc-snapshot")
	role := flag.String("role", "crowd", "crowd, storm, lister or bystander")
	flag.Parse()
	server.Token = os.Getenv("LOAD_TOKEN")

	var err error
	if server.TLS, err = trusting(*caFile); err != nil {
		log.Fatal(err)
	}
	open := server.watchHTTP
	if *outputs > 0 {
		open = server.watchView(*outputs)
	} else if *useGRPC {
		open = server.watchGRPC
	}
	switch {
	case *list != "":
		err = runList(server, *list)
	case *role == "crowd":
		err = runCrowd(open, plan)
	case *role == "storm":
		err = runStorm(server, plan)
	case *role == "lister":
		err = answer(server.burst)
	case *role == "bystander":
		err = runBystander(open)
	default:
		err = fmt.Errorf("unknown role %q", *role)
	}
	if err != nil {
		log.Fatal(err)
	}
}

var input, output = json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)

// answer says that it is ready, and then replies to each line of input.
func answer[Question, Answer any](reply func(Question) (Answer, error)) error {
	for said := any("ready"); ; {
		if err := output.Encode(said); err != nil {
			return err
		}
		var question Question
		err := input.Decode(&question)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if said, err = reply(question); err != nil {
			return err
		}
	}
}

func runCrowd(open Opener, plan Plan) error {
	crowd, err := Gather(open, plan, openingAtOnce)
	if err != nil {
		return err
	}
	return answer(func(round Round) (Report, error) { return crowd.Settle(round), nil })
}

// runStorm connects first, and asks for every watch at once when it is told what they have missed.
// Latency counts from then.
func runStorm(server Server, plan Plan) error {
	server, err := server.connected(plan.Watchers)
	if err != nil {
		return err
	}
	return answer(func(round Round) (Report, error) {
		began := time.Now().UnixNano()
		for i := range round.Writes {
			round.Writes[i].Sent = began
		}
		crowd, err := Gather(server.watchHTTP, plan, plan.Watchers)
		if err != nil {
			return Report{}, err
		}
		return crowd.Settle(round), nil
	})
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
	return output.Encode(map[string]int{"objects": objects})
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
