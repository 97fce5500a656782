package muxd_test

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	muxd "muxd.example/go"
	"muxd.example/go/internal/standin"
	"muxd.example/go/muxdv1"
)

func TestWatchResumesFromItsCursor(t *testing.T) {
	server, client := setup(t)
	watch := client.Watch(patient(), muxd.Select("", "cm"), muxd.WatchOptions{Start: muxd.FromRevision(1)})
	var seen []string
	result := async(func() error {
		for event, err := range watch.Events() {
			if err != nil {
				return err
			}
			seen = append(seen, fmt.Sprint(event.Type, " ", watch.Cursor()))
		}
		return nil
	})

	stream := server.Accept()
	equal(t, stream.Request.GetAfterRevision(), 1)
	stream.Batch(event("ADDED", "configmaps/a", 2), event("DELETED", "configmaps/a", 3), &muxdv1.Event{Type: 99, Cursor: "unknown"})
	stream.End(nil)

	stream = server.Accept()
	equal(t, stream.Request.GetCursor(), "unknown")
	must(t, stream.Send(&muxdv1.WatchResponse{Cursor: "snapshot", Events: []*muxdv1.Event{{Type: muxdv1.EventType_EVENT_TYPE_ADDED}}}))
	stream.End(status.Error(codes.Unavailable, "stopping"))

	stream = server.Accept()
	equal(t, stream.Request.GetCursor(), "snapshot")
	stream.End(status.Error(codes.PermissionDenied, "no"))

	equal(t, apierrors.IsForbidden(<-result), true)
	equal(t, seen, []string{"ADDED c2", "DELETED c3", "ADDED snapshot"})
}

func TestWatchLeavesAReplicaThatDoesNotOpenIt(t *testing.T) {
	silent, live := standin.Start(t), standin.Start(t)
	client := connect(t, muxd.Config{Servers: []string{silent.Address, live.Address}, Timeout: time.Second})
	var retried error
	watch := client.Watch(patient(), muxd.Select("", "cm"), muxd.WatchOptions{OnRetry: func(err error) { retried = err }})
	result := async(func() error { _, err := watch.Resources(); return err })
	live.Accept()
	must(t, <-result)
	equal(t, apierrors.IsTimeout(retried), true)
}

func TestAStoppedConsumerStopsTheServer(t *testing.T) {
	const batches, batchBytes = 200, 1 << 20
	for name, consume := range map[string]func(*muxd.Client, <-chan struct{}){
		"watch": func(client *muxd.Client, resume <-chan struct{}) {
			for range client.Watch(patient(), muxd.Select("", "cm"), muxd.WatchOptions{}).Events() {
				<-resume
			}
		},
		"handler": func(client *muxd.Client, resume <-chan struct{}) {
			stuck := func(*muxd.Snapshot, []muxd.Change) { <-resume }
			client.Mirror(patient(), muxd.Select("", "cm"), muxd.MirrorOptions{Handlers: []muxd.Handler{stuck}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			server, client := setup(t)
			resume := make(chan struct{})
			defer close(resume)
			go consume(client, resume)
			stream, before := server.Accept(), heapBytes()
			stream.Batch(event("ADDED", "configmaps/a", 1), event("SYNCED", "", 1))

			var sent atomic.Int64
			go func() {
				large := event("MODIFIED", "configmaps/a", 2)
				large.Object = make([]byte, batchBytes)
				for sent.Load() < batches && stream.Send(&muxdv1.WatchResponse{Events: []*muxdv1.Event{large}}) == nil {
					sent.Add(1)
				}
			}()
			// A slow machine can make this end early, but never makes the test fail.
			for last := int64(0); last == 0 || last != sent.Load(); time.Sleep(200 * time.Millisecond) {
				last = sent.Load()
			}
			if grown := heapBytes() - before; sent.Load() > 8 || grown > 16*batchBytes {
				t.Errorf("the server sent %d batches, and the heap grew by %d bytes", sent.Load(), grown)
			}
		})
	}
}

func heapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
