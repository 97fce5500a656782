// Command recorder prints each event of one subscription as a line of JSON, for the robustness
// suite to check. Given several servers, it keeps resuming on the next.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	muxd "muxd.example/go"
)

type line struct {
	Kind         muxd.EventType  `json:"kind"`
	Resource     string          `json:"resource,omitempty"`
	Revision     uint64          `json:"revision,omitempty"`
	Object       json.RawMessage `json:"obj,omitempty"`
	Previous     json.RawMessage `json:"previous,omitempty"`
	InSnapshot   bool            `json:"in_snapshot,omitempty"`
	LeftSelector bool            `json:"left_selector,omitempty"`
	Reason       string          `json:"reason,omitempty"`
	Message      string          `json:"message,omitempty"`
}

var (
	servers    = flag.String("servers", "", "replicas, separated by commas")
	namespace  = flag.String("namespace", "", "the only namespace to watch")
	selector   = flag.String("selector", "", "a label selector")
	ordered    = flag.Bool("ordered", true, "ask for revision order")
	seed       = flag.Uint64("seed", 0, "decides when to change replica")
	mostEvents = flag.Int("most-events", 100, "the longest stay with one replica")

	out = json.NewEncoder(os.Stdout)
)

func main() {
	flag.Parse()
	selections := muxd.Select(*namespace, flag.Args()...)
	for i := range selections {
		selections[i].Labels = must(labels.Parse(*selector))
	}
	options := muxd.WatchOptions{
		Order:           muxd.SourceOrder,
		IncludePrevious: true,
		OnRetry:         func(err error) { emit(line{Kind: "RESUME", Message: err.Error()}) },
	}
	if *ordered {
		options.Order = muxd.RevisionOrder
	}

	addresses := strings.Split(*servers, ",")
	var clients []*muxd.Client
	for i := range addresses {
		inTurn := slices.Concat(addresses[i:], addresses[:i])
		clients = append(clients, must(muxd.NewClient(muxd.Config{Servers: inTurn})))
	}

	random := rand.New(rand.NewPCG(*seed, 0))
	for turn := 0; ; turn++ {
		watch := clients[turn%len(clients)].Watch(context.Background(), selections, options)
		for left := 1 + random.IntN(*mostEvents); left > 0 || len(clients) == 1; left-- {
			record(watch.Next())
		}
		watch.Close()
		options.Start = muxd.FromCursor(watch.Cursor())
		emit(line{Kind: "RESUME"})
	}
}

func record(event muxd.Event, err error) {
	if err != nil {
		emit(line{Kind: "ERROR", Message: err.Error()})
		os.Exit(1)
	}
	emit(line{
		Kind:         event.Type,
		Resource:     event.Resource,
		Revision:     event.Revision,
		Object:       event.JSON,
		Previous:     event.Previous,
		InSnapshot:   event.Type == muxd.Added && event.Cursor == "",
		LeftSelector: event.LeftSelector,
		Reason:       event.Reason,
		Message:      event.Message,
	})
}

func emit(l line) {
	if err := out.Encode(l); err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
