package listwatch_test

import (
	"context"
	"fmt"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	muxd "muxd.example/go"
	"muxd.example/go/internal/standin"
	"muxd.example/go/listwatch"
	"muxd.example/go/muxdv1"
)

const (
	exact        = metav1.ResourceVersionMatchExact
	notOlderThan = metav1.ResourceVersionMatchNotOlderThan
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func setup(t *testing.T) (*standin.Server, *listwatch.ListWatch) {
	server := standin.Start(t)
	client, err := muxd.NewClient(muxd.Config{Servers: []string{server.Address}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return server, listwatch.New[unstructured.Unstructured](client, muxd.Selection{
		Resource: "things",
		Labels:   labels.SelectorFromSet(labels.Set{"a": "1"}),
		Fields:   fields.OneTermEqualSelector("metadata.name", "x"),
	})
}

// open starts a watch, which the test must accept before it is delivered.
func open(t *testing.T, lw *listwatch.ListWatch, options metav1.ListOptions) <-chan watch.Interface {
	opened := make(chan watch.Interface, 1)
	go func() {
		w, err := lw.WatchWithContext(context.Background(), options)
		if err != nil {
			t.Error(err)
		}
		opened <- w
	}()
	return opened
}

func TestListOptions(t *testing.T) {
	server, lw := setup(t)
	atLeast := &muxdv1.Consistency{Rule: &muxdv1.Consistency_AtLeast{AtLeast: 7}}
	exactly := &muxdv1.Consistency{Rule: &muxdv1.Consistency_Exactly{Exactly: 7}}
	for _, c := range []struct {
		options metav1.ListOptions
		want    *muxdv1.Consistency
		size    uint32
	}{
		{metav1.ListOptions{Limit: 5}, nil, 5},
		{metav1.ListOptions{ResourceVersion: "0", Limit: 5}, &muxdv1.Consistency{Rule: &muxdv1.Consistency_Any{Any: true}}, 0},
		{metav1.ListOptions{ResourceVersion: "7"}, atLeast, 0},
		{metav1.ListOptions{ResourceVersion: "7", Limit: 5}, exactly, 5},
		{metav1.ListOptions{ResourceVersion: "7", Limit: 5, ResourceVersionMatch: notOlderThan}, atLeast, 5},
		{metav1.ListOptions{ResourceVersion: "7", ResourceVersionMatch: exact}, exactly, 0},
	} {
		c.options.LabelSelector, c.options.FieldSelector = "b=2", "c=3"
		result := make(chan error)
		go func() { _, err := lw.List(c.options); result <- err }()
		call := server.NextCall()
		call.Answer(&muxdv1.ListResponse{})
		want := &muxdv1.ListRequest{
			Selections:  []*muxdv1.Selection{{Resource: "things", LabelSelector: "a=1,b=2", FieldSelector: "metadata.name=x,c=3"}},
			Order:       muxdv1.Order_ORDER_REVISION,
			Consistency: c.want,
			PageSize:    c.size,
		}
		if err := <-result; err != nil || !proto.Equal(call.Request.(proto.Message), want) {
			t.Errorf("%+v: got %v, %v", c.options, call.Request, err)
		}
	}
}

func TestBadOptions(t *testing.T) {
	_, lw := setup(t)
	for _, options := range []metav1.ListOptions{{ResourceVersion: "x"}, {LabelSelector: "("}, {ResourceVersion: "7", Continue: "p"}} {
		if _, err := lw.List(options); !apierrors.IsBadRequest(err) {
			t.Errorf("%+v: got %v", options, err)
		}
	}
	if _, err := lw.Watch(metav1.ListOptions{SendInitialEvents: ptr.To(true)}); !apierrors.IsInvalid(err) {
		t.Errorf("got %v", err)
	}
}

func TestWhereAWatchStarts(t *testing.T) {
	server, lw := setup(t)
	for _, c := range []struct {
		revision string
		initial  *bool
		fresh    bool
		want     string
	}{
		{"", nil, true, "snapshot 9"},
		{"0", nil, false, "snapshot 0"},
		{"7", nil, false, "after 7"},
		{"", ptr.To(true), true, "snapshot 9"},
		{"7", ptr.To(true), false, "snapshot 7"},
		{"", ptr.To(false), true, "after 9"},
		{"0", ptr.To(false), true, "after 9"},
		{"7", ptr.To(false), false, "after 7"},
	} {
		options := metav1.ListOptions{ResourceVersion: c.revision, SendInitialEvents: c.initial}
		if c.initial != nil {
			options.ResourceVersionMatch = notOlderThan
		}
		opened := open(t, lw, options)
		if c.fresh {
			server.NextCall().Answer(&muxdv1.ProgressResponse{Revision: 9})
		}
		request := server.Accept().Request
		got := fmt.Sprint("snapshot ", request.GetMinimumRevision())
		if after := request.GetAfterRevision(); after != 0 {
			got = fmt.Sprint("after ", after)
		}
		if got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
		(<-opened).Stop()
	}
}

func TestEventsUpToAReset(t *testing.T) {
	for bookmarks, want := range map[bool]string{
		true:  "[ADDED 1 map[] BOOKMARK 2 map[k8s.io/initial-events-end:true] BOOKMARK 3 map[] DELETED 4 map[] expired true]",
		false: "[ADDED 1 map[] DELETED 4 map[] expired true]",
	} {
		server, lw := setup(t)
		opened := open(t, lw, metav1.ListOptions{ResourceVersion: "0", AllowWatchBookmarks: bookmarks})
		stream := server.Accept()
		stream.Batch(standin.Event("ADDED", "things/x", 1), standin.Event("SYNCED", "", 2), standin.Event("BOOKMARK", "", 3))
		stream.Batch(standin.Event("DELETED", "things/x", 4), standin.Event("RESET", "", 0), standin.Event("ADDED", "things/y", 5))

		var got []any
		for event := range (<-opened).ResultChan() {
			if object, ok := event.Object.(*unstructured.Unstructured); ok && object.GetKind() == "Thing" {
				got = append(got, event.Type, object.GetResourceVersion(), object.GetAnnotations())
			} else {
				got = append(got, "expired", apierrors.IsResourceExpired(apierrors.FromObject(event.Object)))
			}
		}
		if fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}

func TestATimeoutEndsAWatchCleanly(t *testing.T) {
	server, lw := setup(t)
	opened := open(t, lw, metav1.ListOptions{ResourceVersion: "1", TimeoutSeconds: ptr.To(int64(1))})
	server.Accept()
	if event := standin.Receive(t, (<-opened).ResultChan()); event.Type != "" {
		t.Errorf("got %v", event)
	}
}
