package muxd_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	muxd "muxd.example/go"
	"muxd.example/go/internal/standin"
	"muxd.example/go/muxdv1"
)

// scene is a mirror, the stream that feeds it, and a line for each call of its handler.
type scene struct {
	*muxd.Mirror
	t      *testing.T
	server *standin.Server
	stream *standin.Stream
	steps  chan string
}

func newScene(t *testing.T, options muxd.MirrorOptions) *scene {
	server, client := setup(t)
	s := &scene{t: t, server: server, steps: make(chan string, 100)}
	options.Handlers = []muxd.Handler{func(snapshot *muxd.Snapshot, changes []muxd.Change) {
		var line strings.Builder
		fmt.Fprint(&line, snapshot.ResourceVersion(), ":")
		for _, change := range changes {
			fmt.Fprint(&line, " ", change.Type, " ", change.Name)
		}
		s.steps <- line.String()
	}}
	s.Mirror = client.Mirror(patient(), muxd.Select("", "cm", "secrets", "events"), options)
	s.stream = server.Accept()
	return s
}

func (s *scene) step(want string, events ...*muxdv1.Event) {
	s.t.Helper()
	s.stream.Batch(events...)
	equal(s.t, standin.Receive(s.t, s.steps), want)
}

// staleFor waits for a reason that contains this text, or if it is empty, for no reason.
func (s *scene) staleFor(text string) {
	s.t.Helper()
	eventually(s.t, "staleness: "+text, func() bool {
		reason, stale := s.Stale()
		return stale == (text != "") && strings.Contains(reason, text)
	})
}

func TestSnapshotsAndTheirIndexesNeverChange(t *testing.T) {
	version := muxd.IndexBy("cm", func(o *metav1.PartialObjectMetadata) []string { return []string{o.ResourceVersion, "any"} })
	s := newScene(t, muxd.MirrorOptions{Indexes: map[string]muxd.Index{"version": version}})
	_, err := s.Snapshot().List("cm", "")
	equal(t, err, muxd.ErrNotSynced)

	elsewhere := event("ADDED", "configmaps/c", 3)
	elsewhere.Namespace = "other"
	s.step("3: ADDED a ADDED b ADDED c", event("ADDED", "configmaps/a", 1), event("ADDED", "secrets/b", 2), elsewhere, event("SYNCED", "", 3))
	old := s.Snapshot()
	s.step("5: MODIFIED a DELETED b", event("MODIFIED", "configmaps/a", 4), event("DELETED", "secrets/b", 5))
	now := s.Snapshot()
	equal(t, now.Revision(), 5)

	names := func(objects []*metav1.PartialObjectMetadata, err error) (joined string) {
		must(t, err)
		for _, object := range objects {
			joined += object.Name
		}
		return joined
	}
	type object = metav1.PartialObjectMetadata
	equal(t, names(muxd.List[object](old, "secrets", "")), "b")
	equal(t, names(muxd.List[object](now, "secrets", "")), "")
	equal(t, names(muxd.List[object](now, "cm", "")), "ac")
	equal(t, names(muxd.List[object](now, "configmaps", "default")), "a")
	equal(t, names(muxd.ByIndex[object](old, "version", "1")), "a")
	equal(t, names(muxd.ByIndex[object](now, "version", "1")), "")
	equal(t, names(muxd.ByIndex[object](old, "version", "any")), "ac")
	_, err = muxd.Get[object](now, "secrets", "default", "b")
	equal(t, apierrors.IsNotFound(err), true)
	_, err = now.Get("pods", "default", "a")
	equal(t, apierrors.IsBadRequest(err), true)
}

func TestAnIndexOfAnotherResourceStopsTheMirror(t *testing.T) {
	s := newScene(t, muxd.MirrorOptions{Indexes: map[string]muxd.Index{"node": {Resource: "pods"}}})
	equal(t, apierrors.IsBadRequest(s.WaitSynced(patient())), true)
}

func TestAResetIsOneDiff(t *testing.T) {
	s := newScene(t, muxd.MirrorOptions{})
	s.step("4: ADDED same ADDED changed ADDED gone ADDED reborn",
		event("ADDED", "secrets/same", 1), event("ADDED", "secrets/changed", 2),
		event("ADDED", "secrets/gone", 3), event("ADDED", "secrets/reborn", 4), event("SYNCED", "", 4))

	s.stream.Batch(event("RESET", "", 0), event("ADDED", "secrets/phantom", 5))
	s.staleFor("reset")
	equal(t, s.Snapshot().Len(), 4)

	reborn := event("ADDED", "secrets/reborn", 7)
	reborn.Uid = "another"
	s.stream.Batch(event("RESET", "", 0), event("ADDED", "secrets/same", 1), event("ADDED", "secrets/changed", 6))
	s.step("9: DELETED gone MODIFIED changed DELETED reborn ADDED reborn", reborn, event("SYNCED", "", 9))
	s.staleFor("")
}

func TestASharedRevisionIsAppliedWhole(t *testing.T) {
	s := newScene(t, muxd.MirrorOptions{})
	s.step("2: ADDED a ADDED b", event("ADDED", "events/a", 1), event("ADDED", "events/b", 2), event("SYNCED", "", 2))
	s.step("3: ADDED c", event("ADDED", "secrets/c", 3), event("DELETED", "events/a", 4))
	s.stream.Batch(event("DELETED", "events/b", 4))
	equal(t, s.server.NextCall().Request.(*muxdv1.ProgressRequest).Revision, 4)
	s.step("4: DELETED a DELETED b", event("BOOKMARK", "", 4))
}

func TestAMirrorContinuesFromAList(t *testing.T) {
	a := &muxd.Object{Key: muxd.Key{Resource: "secrets", Namespace: "default", Name: "a"}, UID: "uid-a"}
	s := newScene(t, muxd.MirrorOptions{From: &muxd.Listing{Objects: []*muxd.Object{a}, Revision: 3, Cursor: "listed"}})
	equal(t, s.stream.Request.GetCursor(), "listed")
	equal(t, standin.Receive(t, s.steps), "3: ADDED a")
	s.step("4: MODIFIED a", event("MODIFIED", "secrets/a", 4))
}

func TestWaitForAsksOnlyForWhatIsMissing(t *testing.T) {
	s := newScene(t, muxd.MirrorOptions{})
	s.stream.Batch(event("SYNCED", "", 5))
	must(t, s.WaitFor(patient(), 5))

	result := async(func() error { return s.WaitFor(patient(), 8) })
	for range 2 { // The first bookmark is lost.
		call := s.server.NextCall()
		equal(t, call.Request.(*muxdv1.ProgressRequest).Revision, 8)
		call.Answer(&muxdv1.ProgressResponse{Revision: 8})
	}
	s.stream.Batch(event("BOOKMARK", "", 8))
	must(t, <-result)
}

func TestWaitForFailsIfMuxdRefuses(t *testing.T) {
	s := newScene(t, muxd.MirrorOptions{})
	s.stream.Batch(event("SYNCED", "", 5))
	result := async(func() error { return s.WaitFor(patient(), 99) })
	s.server.NextCall().Answer(status.Error(codes.OutOfRange, "not reached"))
	equal(t, status.Code(<-result), codes.OutOfRange)
}

const stalled, live = muxdv1.SourceState_SOURCE_STATE_STALLED, muxdv1.SourceState_SOURCE_STATE_LIVE

func condition(source string, state muxdv1.SourceState, message string) *muxdv1.Event {
	return &muxdv1.Event{Type: muxdv1.EventType_EVENT_TYPE_STATUS, Resource: "secrets", Source: source, State: state, Message: message}
}

func TestWithoutSourceNamesAResourceHasItsLatestStatus(t *testing.T) {
	s := newScene(t, muxd.MirrorOptions{})
	s.step("1: ADDED a", event("ADDED", "secrets/a", 1), event("SYNCED", "", 1))
	s.step("2: ADDED b", condition("", stalled, "held: 5 s"), condition("", stalled, "still held: 9 s"), event("ADDED", "secrets/b", 2))
	reason, _ := s.Stale()
	equal(t, reason, "secrets is stalled (still held: 9 s)")
	s.stream.Batch(condition("", live, "well again"))
	s.staleFor("")
}

func TestStalenessSaysWhy(t *testing.T) {
	s := newScene(t, muxd.MirrorOptions{})
	s.staleFor("first snapshot")
	s.step("1: ADDED a", event("ADDED", "secrets/a", 1), event("SYNCED", "", 1))
	s.staleFor("")

	s.step("2: ADDED b", condition("two", stalled, "two is slow"), condition("one", stalled, "one is slow"), condition("one", live, "well again"), event("ADDED", "secrets/b", 2))
	reason, _ := s.Stale()
	equal(t, reason, "secrets is stalled (two is slow)")
	expired, cancel := context.WithDeadline(patient(), time.Now())
	defer cancel()
	if err := s.WaitFor(expired, 3); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), reason) {
		t.Fatalf("got %v", err)
	}

	s.stream.End(status.Error(codes.Unavailable, "stopping"))
	s.staleFor("disconnected: muxd: stopping")
	s.stream = s.server.Accept()
	s.staleFor("")

	s.stream.End(status.Error(codes.PermissionDenied, "revoked"))
	standin.Receive(t, s.Done())
	s.staleFor("revoked")
	equal(t, apierrors.IsForbidden(s.Err()), true)
}

func TestAQueueHoldsEachKeyOnce(t *testing.T) {
	s := newScene(t, muxd.MirrorOptions{})
	s.step("1: ADDED a", event("ADDED", "secrets/a", 1), event("SYNCED", "", 1))
	queue := s.Queue()
	s.step("4: ADDED b MODIFIED a DELETED b", event("ADDED", "secrets/b", 2), event("MODIFIED", "secrets/a", 3), event("DELETED", "secrets/b", 4))
	equal(t, queue.Len(), 2)
	for _, want := range []string{"secrets/default/a", "secrets/default/b"} {
		key, err := queue.Next(patient())
		must(t, err)
		equal(t, key.String(), want)
	}
	result := async(func() error { _, err := queue.Next(patient()); return err })
	queue.Close()
	equal(t, errors.Is(<-result, muxd.ErrClosed), true)
}

func TestAnUnreadQueuePausesTheMirrorAndLosesNothing(t *testing.T) {
	const batches, perBatch = 15, 1000
	s := newScene(t, muxd.MirrorOptions{})
	queue := s.Queue()
	go func() {
		s.stream.Batch(event("SYNCED", "", 1))
		for batch := range uint64(batches) {
			var events []*muxdv1.Event
			for i := range uint64(perBatch) {
				n := 1 + batch*perBatch + i
				key := fmt.Sprint("secrets/", n)
				events = append(events, event("ADDED", key, 2*n), event("DELETED", key, 2*n+1))
			}
			s.stream.Batch(events...)
		}
	}()
	s.staleFor("full queue")
	equal(t, queue.Len(), 10_000+perBatch)
	ctx := patient()
	for n := 1; n <= batches*perBatch; n++ {
		key, err := queue.Next(ctx)
		must(t, err)
		equal(t, key.Name, fmt.Sprint(n))
	}
}
