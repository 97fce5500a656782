package listwatch_test

import (
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muxd.example/go/internal/standin"
	"muxd.example/go/muxdv1"
)

const wide, later = "170000000000000000099999123", "170000000000100000399999123"

func TestAListAtAWideRevision(t *testing.T) {
	server, lw := setup(t)
	for match, sent := range map[metav1.ResourceVersionMatch]func(*muxdv1.Consistency) string{
		exact:        (*muxdv1.Consistency).GetWideExactly,
		notOlderThan: (*muxdv1.Consistency).GetWideAtLeast,
	} {
		listed := make(chan string)
		go func() {
			list, err := lw.List(metav1.ListOptions{ResourceVersion: wide, ResourceVersionMatch: match})
			if err != nil {
				listed <- err.Error()
				return
			}
			listed <- list.(metav1.ListInterface).GetResourceVersion()
		}()
		call := server.NextCall()
		call.Answer(&muxdv1.ListResponse{WideRevision: later})
		if got := <-listed; got != later || sent(call.Request.(*muxdv1.ListRequest).Consistency) != wide {
			t.Errorf("%s: got %s for %v", match, got, call.Request)
		}
	}
	for _, options := range []metav1.ListOptions{{ResourceVersion: wide + "00"}, {ResourceVersion: wide, Continue: "p"}} {
		if _, err := lw.List(options); !apierrors.IsBadRequest(err) {
			t.Errorf("%+v: got %v", options, err)
		}
	}
}

func TestAWatchAtAWideRevision(t *testing.T) {
	server, lw := setup(t)
	opened := open(t, lw, metav1.ListOptions{})
	server.NextCall().Answer(&muxdv1.ProgressResponse{WideRevision: wide})
	if request := server.Accept().Request; request.GetWideMinimumRevision() != wide {
		t.Errorf("a fresh watch sent %v", request)
	}
	(<-opened).Stop()

	opened = open(t, lw, metav1.ListOptions{ResourceVersion: wide, AllowWatchBookmarks: true})
	stream := server.Accept()
	if stream.Request.GetWideAfterRevision() != wide {
		t.Errorf("a resumed watch sent %v", stream.Request)
	}
	stream.Batch(standin.WideEvent("BOOKMARK", "", later))
	w := <-opened
	defer w.Stop()
	if got := standin.Receive(t, w.ResultChan()).Object.(metav1.Object).GetResourceVersion(); got != later {
		t.Errorf("the bookmark is at %q", got)
	}
}
