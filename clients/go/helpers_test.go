package muxd_test

import (
	"context"
	"reflect"
	"testing"
	"time"

	"go.uber.org/goleak"

	muxd "muxd.example/go"
	"muxd.example/go/internal/standin"
)

var event = standin.Event

// Tests close only their clients, so this shows that doing so leaves nothing running.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t *testing.T, config muxd.Config) *muxd.Client {
	t.Helper()
	client, err := muxd.NewClient(config)
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

func setup(t *testing.T) (*standin.Server, *muxd.Client) {
	server := standin.Start(t)
	return server, connect(t, muxd.Config{Servers: []string{server.Address}})
}

// patient returns a context that the end of the test does not cancel, so that Close has to.
func patient() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	time.AfterFunc(standin.Patience, cancel)
	return ctx
}

// async runs a call while the test plays the server.
func async(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(standin.Patience); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting for", what)
		}
	}
}
