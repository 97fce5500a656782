package main

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"
)

// How many requests were answered with 429 since this was last reported.
var refusals atomic.Int64

// connected returns a Server whose next requests need no handshake.
func (s Server) connected(count int) (Server, error) {
	spare := make(chan net.Conn, count)
	for range count {
		conn, err := s.connect()
		if err != nil {
			return s, err
		}
		spare <- conn
	}
	s.spare = spare
	return s, nil
}

func (s Server) connect() (net.Conn, error) {
	select {
	case conn := <-s.spare:
		return conn, nil
	default:
	}
	if s.TLS != nil {
		return tls.Dial("tcp", s.Address, s.TLS)
	}
	return net.Dial("tcp", s.Address)
}

// get obeys Retry-After, as client-go does.
func (s Server) get(query url.Values) (*http.Response, io.Closer, error) {
	for {
		response, conn, err := s.getOnce(query)
		if err != nil || response.StatusCode == http.StatusOK {
			return response, conn, err
		}
		body, _ := io.ReadAll(response.Body)
		conn.Close()
		seconds, err := strconv.Atoi(response.Header.Get("Retry-After"))
		if response.StatusCode != http.StatusTooManyRequests || err != nil {
			return nil, nil, fmt.Errorf("%s: %.300s", response.Status, body)
		}
		refusals.Add(1)
		time.Sleep(time.Duration(seconds) * time.Second)
	}
}

// getOnce bypasses http.Transport, which would choose HTTP/2 for the one server that has it, and
// add two goroutines to each connection.
func (s Server) getOnce(query url.Values) (*http.Response, io.Closer, error) {
	request, err := http.NewRequest("GET", "http://"+s.Address+s.Resource+"?"+query.Encode(), nil)
	if err != nil {
		return nil, nil, err
	}
	if s.Token != "" {
		request.Header.Set("Authorization", "Bearer "+s.Token)
	}
	if s.Gzip {
		request.Header.Set("Accept-Encoding", "gzip")
	}
	conn, err := s.connect()
	if err != nil {
		return nil, nil, err
	}
	if err := request.Write(conn); err != nil {
		return nil, nil, err
	}
	response, err := http.ReadResponse(bufio.NewReaderSize(conn, 16<<10), request)
	return response, conn, err
}
