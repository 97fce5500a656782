package main

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Enough to keep a server busy, and too few to overflow its accept queue.
const openingAtOnce = 32

// A Stream waits for the next message of a watch, and appends the revisions of its changes.
type Stream func(revisions []uint64) ([]uint64, error)

// An Opener returns once the server has accepted the watch.
type Opener func(after uint64, selector Selector) (Stream, error)

// A Selector narrows a watch.
type Selector struct{ Field, Label string }

// A Plan says which watches to open.
type Plan struct {
	Watchers int
	After    uint64
	By       string // With "node" or "shard", watcher i selects only the objects of number i.
}

func (p Plan) selector(i int) Selector {
	switch p.By {
	case "node":
		return Selector{Field: fmt.Sprintf("spec.nodeName=node-%04d", i)}
	case "shard":
		return Selector{Label: fmt.Sprintf("shard=%d", i)}
	}
	return Selector{}
}

// A Crowd is a number of open watches, each noting what arrives and when.
type Crowd struct {
	watchers []*watcher
	divided  bool
}

// A Round names what the watchers are owed, and how long to wait for it.
type Round struct {
	Writes   []Write `json:"writes"`
	Patience float64 `json:"patience"` // Seconds.
}

// A Write is one change to the watched resource.
type Write struct {
	Revision uint64 `json:"revision"`
	Sent     int64  `json:"sent"` // Unix nanoseconds.
	Node     int    `json:"node"` // Or shard.
}

type arrival struct {
	revision uint64
	at       int64
}

type watcher struct {
	sync.Mutex
	arrivals []arrival
	highest  uint64
	messages int
	ended    error
}

// Gather opens the watches.
func Gather(open Opener, plan Plan, atOnce int) (*Crowd, error) {
	crowd := &Crowd{divided: plan.By != ""}
	turns, opened := make(chan struct{}, atOnce), make(chan error, plan.Watchers)
	for i := range plan.Watchers {
		w := &watcher{}
		crowd.watchers = append(crowd.watchers, w)
		go func() {
			turns <- struct{}{}
			stream, err := open(plan.After, plan.selector(i))
			<-turns
			opened <- err
			if err == nil {
				w.follow(stream)
			}
		}()
	}
	for range plan.Watchers {
		if err := <-opened; err != nil {
			return nil, err
		}
	}
	return crowd, nil
}

// Settle waits for the round's last write to reach everyone, and accounts for all that arrived.
func (c *Crowd) Settle(round Round) Report {
	slices.SortFunc(round.Writes, func(a, b Write) int { return cmp.Compare(a.Revision, b.Revision) })
	ofNode := map[int][]Write{}
	for _, write := range round.Writes {
		ofNode[write.Node] = append(ofNode[write.Node], write)
	}
	owed := func(i int) []Write {
		if c.divided {
			return ofNode[i]
		}
		return round.Writes
	}

	deadline := time.Now().Add(time.Duration(round.Patience * float64(time.Second)))
	for i, w := range c.watchers {
		for w.awaits(owed(i)) && time.Now().Before(deadline) {
			time.Sleep(2 * time.Millisecond)
		}
	}
	var tally tally
	for i, w := range c.watchers {
		w.Lock()
		tally.add(owed(i), w)
		w.arrivals, w.messages = w.arrivals[:0], 0
		w.Unlock()
	}
	return tally.report()
}

// follow only takes notes. Checking them is left until the server is no longer being timed.
func (w *watcher) follow(stream Stream) {
	var revisions []uint64
	var err error
	for err == nil {
		revisions, err = stream(revisions[:0])
		now := time.Now().UnixNano()
		w.Lock()
		for _, revision := range revisions {
			w.arrivals = append(w.arrivals, arrival{revision, now})
			w.highest = max(w.highest, revision)
		}
		if w.ended = err; err == nil {
			w.messages++
		}
		w.Unlock()
	}
}

func (w *watcher) awaits(owed []Write) bool {
	w.Lock()
	defer w.Unlock()
	return len(owed) > 0 && w.ended == nil && w.highest < owed[len(owed)-1].Revision
}
