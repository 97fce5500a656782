package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"
)

type fields map[string]any

// A Logger keeps the lines of several goroutines apart.
var stdout = log.New(os.Stdout, "", 0)

func report(event string, f fields) {
	f["event"] = event
	line, err := json.Marshal(f)
	if err != nil {
		log.Fatal(err)
	}
	stdout.Printf("%s", line)
}

// reportRequests shows how the informer got its data: client-go falls back from one way to
// another without a word.
func reportRequests(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(request *http.Request) (*http.Response, error) {
		f := fields{"query": request.URL.RawQuery}
		response, err := next.RoundTrip(request)
		if err != nil {
			f["error"] = err.Error()
		} else {
			f["status"] = response.StatusCode
			f["servedFrom"] = response.Header.Get("X-Muxd-Served-From")
			f["warning"] = response.Header.Get("Warning")
		}
		report("request", f)
		return response, err
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }
