package viewrest_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	muxd "muxd.example/go"
	"muxd.example/go/internal/standin"
	"muxd.example/go/muxdv1"
	"muxd.example/go/view"
	"muxd.example/go/viewrest"
)

type thing = metav1.PartialObjectMetadata

// standIn is a muxd whose view stands at revision 500. Its watches send `events`, and then break.
type standIn struct {
	muxdv1.UnimplementedMuxdServiceServer
	failure codes.Code
	objects []*muxdv1.Object
	events  []*muxdv1.Event
	lists   chan *muxdv1.ListRequest
	watches chan *muxdv1.WatchRequest
}

func body(name string) []byte {
	return fmt.Appendf(nil, `{"apiVersion":"views.example/v1","kind":"Private","metadata":{"name":%q}}`, name)
}

func (m *standIn) Get(context.Context, *muxdv1.GetRequest) (*muxdv1.GetResponse, error) {
	return &muxdv1.GetResponse{Objects: m.objects}, status.Error(m.failure, "as told")
}

func (m *standIn) List(_ context.Context, r *muxdv1.ListRequest) (*muxdv1.ListResponse, error) {
	m.lists <- r
	from, _ := strconv.Atoi(r.PageToken)
	page := &muxdv1.ListResponse{Revision: 500, Objects: m.objects[from:]}
	if size := int(r.PageSize); size > 0 && size < len(page.Objects) {
		page.Objects, page.NextPageToken = page.Objects[:size], strconv.Itoa(from+size)
	}
	return page, status.Error(m.failure, "as told")
}

func (m *standIn) Watch(r *muxdv1.WatchRequest, stream muxdv1.MuxdService_WatchServer) error {
	m.watches <- r
	return stream.Send(&muxdv1.WatchResponse{Resources: []*muxdv1.Resource{{}}, Events: m.events})
}

// Derive reports the view built at once.
func (m *standIn) Derive(stream muxdv1.MuxdService_DeriveServer) error {
	err := stream.Send(&muxdv1.DeriveResponse{Built: &muxdv1.ViewBuilt{Revision: 500}})
	<-stream.Context().Done()
	return err
}

func connect(t *testing.T, m muxdv1.MuxdServiceServer) *muxd.Client {
	client, err := muxd.NewClient(muxd.Config{Servers: []string{standin.Serve(t, m)}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

// serve returns a storage on the stand-in, and the context of a request by alice.
func serve(t *testing.T, m *standIn) (*viewrest.Storage[thing, thing], context.Context) {
	m.lists, m.watches = make(chan *muxdv1.ListRequest, 100), make(chan *muxdv1.WatchRequest, 100)
	client := connect(t, m)
	return &viewrest.Storage[thing, thing]{
		Worker:    &view.Worker[thing, thing]{Client: client, View: &view.View[thing, thing]{Writable: true}},
		Kind:      schema.GroupVersionKind{Group: "public.example", Version: "v1", Kind: "Thing"},
		EmptyList: &metav1.PartialObjectMetadataList{},
		Visible: func(caller user.Info, audience []string) bool {
			return len(audience) == 0 || slices.Contains(audience, caller.GetName())
		},
	}, request.WithUser(t.Context(), &user.DefaultInfo{Name: "alice"})
}
