package viewrest_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"muxd.example/go/muxdv1"
	"muxd.example/go/viewrest"
)

type options = internalversion.ListOptions

var bob = []string{"bob"}

func code(err error) int32 {
	if err == nil {
		return 200
	}
	return err.(apierrors.APIStatus).Status().Code
}

// drain describes each event of a watch, until it ends.
func drain(w watch.Interface, err error) string {
	if err != nil {
		return fmt.Sprint(code(err))
	}
	var lines []string
	for event := range w.ResultChan() {
		switch object := event.Object.(type) {
		case *metav1.Status:
			lines = append(lines, fmt.Sprint(event.Type, " ", object.Code))
		case *thing:
			if object.Annotations[metav1.InitialEventsAnnotationKey] == "true" {
				event.Type = "END"
			}
			lines = append(lines, fmt.Sprintf("%s %s@%s", event.Type, object.Name, object.ResourceVersion))
		}
	}
	return strings.Join(lines, ", ")
}

func expect[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestMissingView(t *testing.T) {
	for _, failure := range []codes.Code{codes.NotFound, codes.Unavailable, codes.PermissionDenied} {
		s, ctx := serve(t, &standIn{failure: failure})
		_, err := s.Get(ctx, "a", &metav1.GetOptions{})
		expect(t, code(err), 503)
		_, err = s.List(ctx, &options{})
		expect(t, code(err), 503)
		expect(t, drain(s.Watch(ctx, &options{ResourceVersion: "7"})), "503")
	}
}

func TestGet(t *testing.T) {
	s, ctx := serve(t, &standIn{objects: []*muxdv1.Object{{Object: body("a")}}})
	object, _ := s.Get(ctx, "a", &metav1.GetOptions{})
	expect(t, object.GetObjectKind().GroupVersionKind(), s.Kind)
	for _, unseen := range []*muxdv1.Object{{}, {Object: body("a"), Audience: bob}} {
		s, ctx := serve(t, &standIn{objects: []*muxdv1.Object{unseen}})
		_, err := s.Get(ctx, "a", &metav1.GetOptions{})
		expect(t, code(err), 404)
	}
}

func TestListRevisions(t *testing.T) {
	m := &standIn{failure: codes.OutOfRange}
	s, ctx := serve(t, m)
	for _, c := range []struct {
		options options
		rule    string
		code    int32
	}{
		{options{ResourceVersion: "7"}, "at_least:7", 504},
		{options{ResourceVersion: "7", Limit: 1, ResourceVersionMatch: "NotOlderThan"}, "at_least:7", 504},
		{options{ResourceVersion: "7", Limit: 1}, "exactly:7", 410},
		{options{ResourceVersion: "7", ResourceVersionMatch: "Exact"}, "exactly:7", 410},
		{options{ResourceVersion: "0", Continue: "0"}, "any:true", 410},
		{options{Continue: "0"}, "<nil>", 410},
	} {
		_, err := s.List(ctx, &c.options)
		expect(t, code(err), c.code)
		expect(t, fmt.Sprint((<-m.lists).Consistency), c.rule)
	}
	for _, bad := range []options{{ResourceVersion: "x"}, {ResourceVersion: "7", Continue: "0"}} {
		_, err := s.List(ctx, &bad)
		expect(t, code(err), 400)
	}
}

func TestPagesEndOnAVisibleObject(t *testing.T) {
	s, ctx := serve(t, &standIn{objects: []*muxdv1.Object{
		{Object: body("a")}, {Object: body("b"), Audience: bob}, {Object: body("c"), Audience: bob}, {Object: body("d")}, {Object: body("e")},
	}})
	var pages []string
	for token := ""; token != "" || pages == nil; {
		object, err := s.List(ctx, &options{Limit: 2, Continue: token})
		if err != nil {
			t.Fatal(err)
		}
		list, names := object.(*metav1.PartialObjectMetadataList), ""
		for _, item := range list.Items {
			names += item.Name
		}
		token, pages = list.Continue, append(pages, names+"@"+list.ResourceVersion)
	}
	expect(t, fmt.Sprint(pages), "[ad@500 e@500]")
}

func TestAContinueTokenDoesNotBetrayAHiddenObject(t *testing.T) {
	m := &standIn{objects: []*muxdv1.Object{{Object: body("a")}}}
	for range 900 {
		m.objects = append(m.objects, &muxdv1.Object{Object: body("hidden"), Audience: bob})
	}
	s, ctx := serve(t, m)
	list, _ := s.List(ctx, &options{Limit: 1})
	expect(t, list.(*metav1.PartialObjectMetadataList).Continue, "")
	expect(t, len(m.lists), 2)
}

func TestWatchStarts(t *testing.T) {
	m := &standIn{}
	s, ctx := serve(t, m)
	for want, cases := range map[string][]options{
		"&{500} *muxdv1.WatchRequest_MinimumRevision": {{}, {ResourceVersion: "0"}, {ResourceVersion: "7", SendInitialEvents: ptr.To(true)}},
		"&{500} *muxdv1.WatchRequest_AfterRevision":   {{SendInitialEvents: ptr.To(false)}},
		"&{7} *muxdv1.WatchRequest_AfterRevision":     {{ResourceVersion: "7"}},
	} {
		for _, o := range cases {
			expect(t, drain(s.Watch(ctx, &o)), "ERROR 503")
			expect(t, fmt.Sprintf("%v %[1]T", (<-m.watches).Start), want)
		}
	}
}

func TestWatchEvents(t *testing.T) {
	const modified = muxdv1.EventType_EVENT_TYPE_MODIFIED
	added := &muxdv1.Event{Type: muxdv1.EventType_EVENT_TYPE_ADDED, Object: body("a"), Revision: 1}
	synced := &muxdv1.Event{Type: muxdv1.EventType_EVENT_TYPE_SYNCED, Revision: 2}
	bookmark := &muxdv1.Event{Type: muxdv1.EventType_EVENT_TYPE_BOOKMARK, Revision: 3}
	reset := &muxdv1.Event{Type: muxdv1.EventType_EVENT_TYPE_RESET}
	watchList := options{SendInitialEvents: ptr.To(true), AllowWatchBookmarks: true}
	for _, c := range []struct {
		options options
		events  []*muxdv1.Event
		want    string
	}{
		{watchList, []*muxdv1.Event{added, synced, bookmark, reset, added, synced}, "ADDED a@1, END @2, BOOKMARK @3, ERROR 410"},
		{watchList, []*muxdv1.Event{added, reset, synced}, "ADDED a@1, ERROR 410"},
		{watchList, []*muxdv1.Event{added}, "ADDED a@1, ERROR 503"},
		{options{AllowWatchBookmarks: true}, []*muxdv1.Event{synced}, "BOOKMARK @2, ERROR 503"},
		{options{}, []*muxdv1.Event{added, synced, bookmark}, "ADDED a@1, ERROR 503"},
		{options{ResourceVersion: "3"}, []*muxdv1.Event{
			{Type: modified, Revision: 4, Object: body("hidden"), Audience: bob, PreviousAudience: bob},
			{Type: modified, Revision: 5, Object: body("granted"), PreviousAudience: bob},
			{Type: modified, Revision: 6, Object: body("changed")},
			{Type: modified, Revision: 7, Object: body("secret"), Previous: body("changed"), Audience: bob},
			{Type: muxdv1.EventType_EVENT_TYPE_DELETED, Revision: 8, Object: body("secret"), Audience: bob},
		}, "ADDED granted@5, MODIFIED changed@6, DELETED changed@7, ERROR 503"},
	} {
		s, ctx := serve(t, &standIn{events: slices.Clone(c.events)})
		expect(t, drain(s.Watch(ctx, &c.options)), c.want)
	}
}

func TestPreconditions(t *testing.T) {
	s, _ := serve(t, &standIn{})
	primary := &thing{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "40"}}
	for given, want := range map[string]int32{"": 200, "4000000123": 200, "4199999123": 200, "3999999123": 409, "40": 409, "x": 400} {
		expect(t, code(s.CheckPreconditions(&metav1.Preconditions{ResourceVersion: &given}, &thing{}, primary)), want)
	}
}

func TestGuard(t *testing.T) {
	handWritten, ctx := serve(t, &standIn{objects: []*muxdv1.Object{{Object: body("a")}}})
	guarded := viewrest.Guard{Reader: handWritten}
	for given, want := range map[string]int32{"": 200, "0": 200, "499": 200, "49999999123": 410} {
		_, err := guarded.Get(ctx, "a", &metav1.GetOptions{ResourceVersion: given})
		expect(t, code(err), want)
		_, err = guarded.List(ctx, &options{ResourceVersion: given})
		expect(t, code(err), want)
	}
	expect(t, drain(guarded.Watch(ctx, &options{ResourceVersion: "49999999123"})), "ERROR 410")
}
