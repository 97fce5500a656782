package main

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/url"
	"strconv"
)

// Decoding JSON would cost more than the servers spend on sending it, so these are searched for.
// The benchmarks' objects have no such member but the one in their metadata.
var (
	revisionKey = []byte(`"resourceVersion":"`)
	continueKey = []byte(`"continue":"`)
	typeKey     = []byte(`"type":"`)
)

// events returns a function that waits for a watch's next event, and gives its type and its line.
func (s Server) events(query url.Values) (func() (string, []byte, error), error) {
	query.Set("watch", "true")
	response, _, err := s.get(query)
	if err != nil {
		return nil, err
	}
	lines := bufio.NewScanner(response.Body)
	lines.Buffer(make([]byte, 16<<10), 8<<20)
	return func() (string, []byte, error) {
		// After a failed read, the scanner still offers the line that was cut short.
		if !lines.Scan() || lines.Err() != nil {
			return "", nil, cmp.Or(lines.Err(), io.EOF)
		}
		line := lines.Bytes()
		switch string(member(line, typeKey)) {
		case "ADDED", "MODIFIED", "DELETED":
			return "change", line, nil
		case "BOOKMARK":
			return "bookmark", line, nil
		}
		return "", nil, fmt.Errorf("the watch sent %.300s", line)
	}, nil
}

func (s Server) watchHTTP(after uint64, selector Selector) (Stream, error) {
	query := url.Values{"resourceVersion": {strconv.FormatUint(after, 10)}}
	if selector.Field != "" {
		query.Set("fieldSelector", selector.Field)
	}
	if selector.Label != "" {
		query.Set("labelSelector", selector.Label)
	}
	next, err := s.events(query)
	return func(revisions []uint64) ([]uint64, error) {
		kind, line, err := next()
		if kind != "change" {
			return revisions, err
		}
		revision, err := strconv.ParseUint(string(member(line, revisionKey)), 10, 64)
		return append(revisions, revision), err
	}, err
}

func (s Server) watchList() (int, error) {
	next, err := s.events(url.Values{
		"sendInitialEvents":    {"true"},
		"resourceVersionMatch": {"NotOlderThan"},
		"allowWatchBookmarks":  {"true"},
	})
	if err != nil {
		return 0, err
	}
	for objects := 0; ; objects++ {
		if kind, _, err := next(); kind != "change" {
			return objects, err
		}
	}
}

func (s Server) listWhole() (int, error) {
	return s.page(url.Values{"resourceVersion": {"0"}}, io.Discard)
}

func (s Server) listPages() (int, error) {
	var body bytes.Buffer
	for objects, query := 0, (url.Values{"limit": {"500"}}); ; body.Reset() {
		count, err := s.page(query, &body)
		objects += count
		token := member(body.Bytes(), continueKey)
		if err != nil || len(token) == 0 {
			return objects, err
		}
		query.Set("continue", string(token))
	}
}

// page counts the objects of a list, and copies it.
func (s Server) page(query url.Values, to io.Writer) (int, error) {
	response, conn, err := s.get(query)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	var revisions revisionCounter
	_, err = io.Copy(io.MultiWriter(&revisions, to), response.Body)
	return revisions.count - 1, err // One is the list's own.
}

type revisionCounter struct {
	count int
	bytes int64
	tail  []byte // Too short for a whole key, but it may begin one.
}

func (c *revisionCounter) Write(data []byte) (int, error) {
	c.bytes += int64(len(data))
	joined := append(c.tail, data...)
	c.count += bytes.Count(joined, revisionKey)
	c.tail = append(joined[:0], joined[max(0, len(joined)-len(revisionKey)+1):]...)
	return len(data), nil
}

// member returns the string that follows the first occurrence of a key.
func member(document, key []byte) []byte {
	_, rest, _ := bytes.Cut(document, key)
	value, _, _ := bytes.Cut(rest, []byte{'"'})
	return value
}
