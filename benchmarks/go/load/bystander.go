package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// A Routine is what a bystander writes, straight to the cluster, while it watches.
type Routine struct {
	Address  string  `json:"address"`
	CAFile   string  `json:"ca_file"`
	Token    string  `json:"token"`
	Own      Habit   `json:"own"`
	Foreign  Habit   `json:"foreign"` // Of a resource that nobody watches.
	Patience float64 `json:"patience"`
}

// A Habit is to change one object in the namespace `default`, so many times a second.
type Habit struct {
	Collection string  `json:"collection"` // Its path.
	Name       string  `json:"name"`
	Rate       float64 `json:"rate"`
}

// Waits accounts for a bystander's own writes.
type Waits struct {
	Watched Report  `json:"watched"`
	Direct  Report  `json:"direct"` // Of a watch on the cluster itself.
	Added   float64 `json:"added"`  // The most by which an event came later than on that.

}

// runBystander reads a Routine, and keeps to it until the next line, which it answers with Waits.
func runBystander(open Opener) error {
	var routine Routine
	if err := input.Decode(&routine); err != nil {
		return err
	}
	trusted, err := trusting(routine.CAFile)
	if err != nil {
		return err
	}
	cluster := Server{Address: routine.Address, TLS: trusted, Token: routine.Token, Resource: routine.Own.Collection}
	writer := writer{cluster, &http.Client{Transport: &http.Transport{TLSClientConfig: trusted}}}

	var crowds [2]*Crowd
	for i, open := range []Opener{open, cluster.watchHTTP} {
		if crowds[i], err = Gather(open, Plan{Watchers: 1}, 1); err != nil {
			return err
		}
	}
	first, err := writer.write(routine.Own)
	if err != nil {
		return err
	}
	for _, crowd := range crowds { // This also disposes of the initial state.
		if report := crowd.Settle(Round{[]Write{first}, routine.Patience}); report.Deliveries != 1 {
			return fmt.Errorf("the first event did not arrive: %+v", report)
		}
	}

	stopOwn, stopForeign := writer.keepTo(routine.Own), writer.keepTo(routine.Foreign)
	return answer(func(any) (Waits, error) {
		// The foreign writes go on until the last event is in, or it would have an easier time.
		own, ownErr := stopOwn()
		round := Round{own, routine.Patience}
		waits := Waits{Watched: crowds[0].Settle(round), Direct: crowds[1].Settle(round)}
		_, foreignErr := stopForeign()
		for i := range min(len(waits.Watched.Latencies), len(waits.Direct.Latencies)) {
			waits.Added = max(waits.Added, waits.Watched.Latencies[i]-waits.Direct.Latencies[i])
		}
		waits.Watched.Latencies, waits.Direct.Latencies = nil, nil
		return waits, errors.Join(ownErr, foreignErr)
	})
}

type writer struct {
	Server
	client *http.Client
}

// keepTo writes in the background, at once and then steadily, until its result is called.
func (w writer) keepTo(habit Habit) func() ([]Write, error) {
	if habit.Rate == 0 {
		return func() ([]Write, error) { return nil, nil }
	}
	var writes []Write
	stop, ended := make(chan struct{}), make(chan error)
	go func() {
		for ticks := time.Tick(time.Duration(float64(time.Second) / habit.Rate)); ; {
			write, err := w.write(habit)
			if err != nil {
				ended <- err
				return
			}
			writes = append(writes, write)
			select {
			case <-ticks:
			case <-stop:
				ended <- nil
				return
			}
		}
	}()
	return func() ([]Write, error) {
		close(stop)
		err := <-ended
		return writes, err
	}
}

func (w writer) write(habit Habit) (Write, error) {
	scheme, sent := "http://", time.Now().UnixNano()
	if w.TLS != nil {
		scheme = "https://"
	}
	patch := fmt.Sprintf(`{"metadata":{"annotations":{"bench.example/generation":"%d"}}}`, sent)
	request, err := http.NewRequest("PATCH", scheme+w.Address+habit.Collection+"/"+habit.Name, strings.NewReader(patch))
	if err != nil {
		return Write{}, err
	}
	request.Header.Set("Content-Type", "application/merge-patch+json")
	if w.Token != "" {
		request.Header.Set("Authorization", "Bearer "+w.Token)
	}
	response, err := w.client.Do(request)
	if err != nil {
		return Write{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return Write{}, errors.Join(err, fmt.Errorf("%s: %.300s", response.Status, body))
	}
	revision, err := strconv.ParseUint(string(member(body, revisionKey)), 10, 64)
	return Write{Revision: revision, Sent: sent}, err
}
