package main

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// A Report accounts for one round. Times are in seconds, and latency counts from a write's sending.
type Report struct {
	Deliveries int `json:"deliveries"`
	Messages   int `json:"messages"`
	Refusals   int `json:"refusals"` // Answers of 429, each followed by another try.

	Lost       int `json:"lost"` // Skipped: a later event arrived.
	Repeated   int `json:"repeated"`
	Reordered  int `json:"reordered"`
	Unexpected int `json:"unexpected"`

	Closed    int    `json:"closed"` // Watches that the server ended.
	WhyClosed string `json:"why_closed"`
	Behind    int    `json:"behind"` // Open watches that still lack their last event.

	Seconds float64 `json:"seconds"` // From the first write to the last delivery.
	Median  float64 `json:"median"`
	P99     float64 `json:"p99"`
	Max     float64 `json:"max"`
	// The first watcher's latencies, for comparing two servers event by event.
	Latencies []float64 `json:"latencies"`
}

type tally struct {
	Report
	watchers            int
	latencies           []float64
	firstSent, lastSeen int64
}

// add compares what one watcher got with what it was owed, which is in revision order.
func (t *tally) add(owed []Write, w *watcher) {
	seen, reached := make([]bool, len(owed)), 0
	for _, got := range w.arrivals {
		i, found := slices.BinarySearchFunc(owed, got.revision, func(write Write, revision uint64) int {
			return cmp.Compare(write.Revision, revision)
		})
		switch {
		case !found:
			t.Unexpected++
		case seen[i]:
			t.Repeated++
		default:
			if i < reached {
				t.Reordered++
			}
			seen[i], reached = true, max(reached, i+1)
			t.deliver(owed[i].Sent, got.at)
		}
	}
	for _, arrived := range seen[:reached] {
		if !arrived {
			t.Lost++
		}
	}
	if w.ended != nil {
		t.Closed++
		t.WhyClosed = w.ended.Error()
	} else if reached < len(owed) {
		t.Behind++
	}
	t.Messages += w.messages
	if t.watchers++; t.watchers == 1 {
		t.Latencies = append([]float64{}, t.latencies...)
	}
}

func (t *tally) deliver(sent, seen int64) {
	if t.Deliveries++; t.Deliveries == 1 || sent < t.firstSent {
		t.firstSent = sent
	}
	t.lastSeen = max(t.lastSeen, seen)
	t.latencies = append(t.latencies, time.Duration(seen-sent).Seconds())
}

func (t *tally) report() Report {
	if t.Deliveries > 0 {
		slices.Sort(t.latencies)
		nearestRank := func(share float64) float64 {
			return t.latencies[int(math.Ceil(share*float64(t.Deliveries)))-1]
		}
		t.Median, t.P99, t.Max = nearestRank(0.5), nearestRank(0.99), nearestRank(1)
		t.Seconds = time.Duration(t.lastSeen - t.firstSent).Seconds()
	}
	t.Refusals = int(refusals.Swap(0))
	return t.Report
}
