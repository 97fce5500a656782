package muxd_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	muxd "muxd.example/go"
	"muxd.example/go/internal/standin"
	"muxd.example/go/muxdv1"
)

// In ascending order, which is not their order as text.
const (
	lastNarrow = "18446744073709551615"
	wide1      = "18446744073709551616"
	wide2      = "999999999999999999999999123"
	wide3      = "1000000000000000000099998123"
	wide4      = "1000000000000000000099999123"
)

var wideEvent = standin.WideEvent

func TestAMirrorFollowsPast64Bits(t *testing.T) {
	s := newScene(t, muxd.MirrorOptions{})
	equal(t, s.Snapshot().ResourceVersion(), "")
	s.step(lastNarrow+": ADDED a", event("ADDED", "secrets/a", 1), event("SYNCED", "", 1<<64-1))
	s.step(wide2+": ADDED b DELETED a", wideEvent("ADDED", "secrets/b", wide1), wideEvent("DELETED", "secrets/a", wide2))
	equal(t, s.Snapshot().Revision(), 0)
	s.step(wide4+": ADDED c", wideEvent("ADDED", "secrets/c", wide3), wideEvent("BOOKMARK", "", wide4))
}

func TestAMirrorContinuesFromAWideList(t *testing.T) {
	a := &muxd.Object{Key: muxd.Key{Resource: "secrets", Name: "a"}}
	s := newScene(t, muxd.MirrorOptions{From: &muxd.Listing{Objects: []*muxd.Object{a}, WideRevision: wide2, Cursor: "listed"}})
	equal(t, standin.Receive(t, s.steps), wide2+": ADDED a")
}

func TestWaitForVersionComparesNumbers(t *testing.T) {
	s := newScene(t, muxd.MirrorOptions{})
	s.stream.Batch(wideEvent("SYNCED", "", wide2))
	for _, reached := range []string{"0", lastNarrow, wide1, wide2} {
		must(t, s.WaitForVersion(patient(), reached))
	}
	must(t, s.WaitFor(patient(), 1<<64-1))

	result := async(func() error { return s.WaitForVersion(patient(), wide4) })
	for _, bookmark := range []string{wide3, wide4} {
		call := s.server.NextCall()
		request := call.Request.(*muxdv1.ProgressRequest)
		equal(t, []any{request.Revision, request.WideRevision}, []any{uint64(0), wide4})
		call.Answer(&muxdv1.ProgressResponse{})
		s.stream.Batch(wideEvent("BOOKMARK", "", bookmark))
	}
	must(t, <-result)
	equal(t, s.Snapshot().ResourceVersion(), wide4)
}

func TestProgressVersionUsesTheTwinOnlyWhereItMust(t *testing.T) {
	server, client := setup(t)
	for asked, want := range map[string][]any{"": {uint64(0), ""}, "7": {uint64(7), ""}, wide1: {uint64(0), wide1}} {
		var proved string
		result := async(func() (err error) {
			proved, err = client.ProgressVersion(patient(), muxd.Select("", "apps"), asked)
			return err
		})
		call := server.NextCall()
		call.Answer(&muxdv1.ProgressResponse{WideRevision: wide2})
		must(t, <-result)
		request := call.Request.(*muxdv1.ProgressRequest)
		equal(t, []any{request.Revision, request.WideRevision}, want)
		equal(t, proved, wide2)
	}
}

func TestTextThatIsNoRevisionIsRefusedWithoutACall(t *testing.T) {
	s := newScene(t, muxd.MirrorOptions{})
	for _, text := range []string{"", "x", "-1", "0" + wide2, wide1 + "x1", wide4 + "0", strings.Repeat("9", 1<<20)} {
		err := s.WaitForVersion(patient(), text)
		equal(t, status.Code(err), codes.InvalidArgument)
		equal(t, len(err.Error()) < 200, true)
	}
}
