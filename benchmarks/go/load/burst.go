package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/url"
	"sync"
	"time"
)

// A Burst is a list for each label selector, all asked for at one moment.
type Burst struct {
	Selectors []string `json:"selectors"`
	Gzip      bool     `json:"gzip"`
	At        int64    `json:"at"` // Unix nanoseconds. Connections are made before then.
}

// Listed accounts for a Burst.
type Listed struct {
	Objects  []int `json:"objects"` // In each list.
	Bytes    int64 `json:"bytes"`   // Of the last, uncompressed.
	Refusals int   `json:"refusals"`
	Began    int64 `json:"began"`
	Ended    int64 `json:"ended"` // When the last byte of all arrived.
}

func (s Server) burst(burst Burst) (Listed, error) {
	count := len(burst.Selectors)
	s.Gzip = burst.Gzip
	s, err := s.connected(count)
	if err != nil {
		return Listed{}, err
	}
	time.Sleep(time.Until(time.Unix(0, burst.At)))

	listed := Listed{Began: time.Now().UnixNano()}
	counters, packed, errs := make([]revisionCounter, count), make([]bytes.Buffer, count), make([]error, count)
	var lists sync.WaitGroup
	for i, selector := range burst.Selectors {
		to := io.Writer(&counters[i])
		if s.Gzip {
			to = &packed[i] // Unpacking it now would take a core from the server.
		}
		lists.Add(1)
		go func() {
			defer lists.Done()
			errs[i] = s.download(selector, to)
		}()
	}
	if err := await(&lists); err != nil {
		return listed, err
	}
	listed.Ended, listed.Refusals = time.Now().UnixNano(), int(refusals.Swap(0))

	for i := range counters {
		if s.Gzip && errs[i] == nil {
			errs[i] = unpack(&packed[i], &counters[i])
		}
		listed.Objects = append(listed.Objects, counters[i].count-1) // One is the list's own.
		listed.Bytes = counters[i].bytes
	}
	return listed, errors.Join(errs...)
}

// await prints null each minute, since a server may take longer than this program may be silent.
func await(lists *sync.WaitGroup) error {
	done := make(chan struct{})
	go func() {
		lists.Wait()
		close(done)
	}()
	for range 15 {
		select {
		case <-done:
			return nil
		case <-time.After(time.Minute):
			if err := output.Encode(nil); err != nil {
				return err
			}
		}
	}
	return errors.New("the lists did not end")
}

func (s Server) download(selector string, to io.Writer) error {
	response, conn, err := s.get(url.Values{"resourceVersion": {"0"}, "labelSelector": {selector}})
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = io.Copy(to, response.Body)
	return err
}

func unpack(packed io.Reader, to io.Writer) error {
	plain, err := gzip.NewReader(packed)
	if err == nil {
		_, err = io.Copy(to, plain)
	}
	return err
}
