package muxd_test

import (
	"context"
	"crypto/tls"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	muxd "muxd.example/go"
	"muxd.example/go/internal/standin"
	"muxd.example/go/muxdv1"
)

func askStatus(client *muxd.Client) <-chan error {
	return async(func() error {
		_, err := client.Status(patient())
		return err
	})
}

// NewClient does not dial, so these addresses are only ever parsed.
func TestConfigIsChecked(t *testing.T) {
	for _, c := range []struct {
		config muxd.Config
		valid  bool
	}{
		{muxd.Config{}, false},
		{muxd.Config{Servers: []string{""}}, false},
		{muxd.Config{Servers: []string{"unix:"}}, false},
		{muxd.Config{Servers: []string{"muxd.invalid"}}, false},
		{muxd.Config{Servers: []string{"http://muxd.invalid:1"}}, false},
		{muxd.Config{Servers: []string{"muxd.invalid:1"}, CAFile: os.DevNull}, false},
		{muxd.Config{Servers: []string{"muxd.invalid:1"}}, true},
		{muxd.Config{Servers: []string{"[::1]:1", "muxd.invalid:1"}, TokenFile: "token"}, false},
		{muxd.Config{Servers: []string{"127.0.0.1.invalid:1"}, TokenFile: "token"}, false},
		{muxd.Config{Servers: []string{"muxd.invalid:1"}, TokenFile: "token", TLS: &tls.Config{}}, true},
		{muxd.Config{Servers: []string{"[::1]:1", "localhost:1", "unix:x"}, TokenFile: "token"}, true},
	} {
		client, err := muxd.NewClient(c.config)
		if err == nil {
			client.Close()
		}
		if (err == nil) != c.valid {
			t.Errorf("%+v: got error %v", c.config, err)
		}
	}
}

func TestErrorsSuitAPIMachinery(t *testing.T) {
	server, client := setup(t)
	for _, c := range []struct {
		code      codes.Code
		message   string
		is        func(error) bool
		retryable bool
	}{
		{codes.InvalidArgument, "", apierrors.IsBadRequest, false},
		{codes.FailedPrecondition, "", apierrors.IsBadRequest, false},
		{codes.NotFound, "", apierrors.IsNotFound, false},
		{codes.Unauthenticated, "", apierrors.IsUnauthorized, false},
		{codes.PermissionDenied, "", apierrors.IsForbidden, false},
		{codes.OutOfRange, "", apierrors.IsResourceExpired, false},
		{codes.Unknown, "", apierrors.IsInternalError, false},
		{codes.ResourceExhausted, "message larger than max", apierrors.IsInternalError, false},
		{codes.ResourceExhausted, "", apierrors.IsTooManyRequests, true},
		{codes.Unavailable, "", apierrors.IsServiceUnavailable, true},
		{codes.Canceled, "", apierrors.IsServiceUnavailable, true},
		{codes.DeadlineExceeded, "", apierrors.IsTimeout, true},
	} {
		result := askStatus(client)
		server.NextCall().Answer(status.Error(c.code, c.message))
		if err := <-result; !c.is(err) || muxd.IsRetryable(err) != c.retryable {
			t.Errorf("%v %q became %#v", c.code, c.message, err)
		}
	}
}

func TestCallsPassDeadAndSilentReplicas(t *testing.T) {
	dead, silent, live := standin.Start(t), standin.Start(t), standin.Start(t)
	dead.Stop()
	client := connect(t, muxd.Config{Servers: []string{dead.Address, silent.Address, live.Address}, Timeout: time.Second})
	for range 2 {
		result := askStatus(client)
		live.NextCall().Answer(&muxdv1.StatusResponse{})
		must(t, <-result)
	}
}

func TestTokenOverUnixSocket(t *testing.T) {
	t.Chdir(t.TempDir()) // A socket's path must be short.
	server, token := standin.Listen(t, "unix", "muxd.sock"), filepath.Join(t.TempDir(), "token")
	client := connect(t, muxd.Config{Servers: []string{"unix:muxd.sock"}, TokenFile: token})
	equal(t, errors.Is(<-askStatus(client), os.ErrNotExist), true)

	for _, step := range [][2]string{{"first\n", "first"}, {"", "first"}, {"second", "second"}} {
		must(t, os.WriteFile(token, []byte(step[0]), 0o600))
		result, call := askStatus(client), server.NextCall()
		equal(t, call.Authorization, []string{"Bearer " + step[1]})
		call.Answer(&muxdv1.StatusResponse{})
		must(t, <-result)
	}
}

func TestListJoinsPagesUpToItsLimit(t *testing.T) {
	server, client := setup(t)
	var listing *muxd.Listing
	result := async(func() (err error) {
		listing, err = client.List(patient(), muxd.Select("", "cm"), muxd.ListOptions{Limit: 3, Consistency: muxd.AtLeast(4)})
		return err
	})
	server.NextCall().Answer(&muxdv1.ListResponse{Objects: []*muxdv1.Object{{Name: "a"}, {Name: "b"}}, NextPageToken: "p2"})
	second := server.NextCall()
	request := second.Request.(*muxdv1.ListRequest)
	equal(t, []any{request.PageSize, request.PageToken, request.Consistency.GetAtLeast()}, []any{uint32(1), "p2", uint64(4)})
	second.Answer(&muxdv1.ListResponse{Objects: []*muxdv1.Object{{Name: "c"}}, NextPageToken: "p3"})
	must(t, <-result)
	equal(t, []any{len(listing.Objects), listing.Continue}, []any{3, "p3"})
}

func TestGetOfAnAbsentObject(t *testing.T) {
	server, client := setup(t)
	result := async(func() error {
		_, err := client.Get(patient(), muxd.Key{Resource: "cm", Namespace: "default", Name: "a"}, muxd.GetOptions{})
		return err
	})
	server.NextCall().Answer(&muxdv1.GetResponse{Objects: []*muxdv1.Object{{Name: "a"}}})
	equal(t, apierrors.IsNotFound(<-result), true)
}

func TestSelectingNothingIsNotSelectingEverything(t *testing.T) {
	server, client := setup(t)
	client.Mirror(patient(), []muxd.Selection{
		{Resource: "a", Labels: labels.Nothing()},
		{Resource: "b", Fields: fields.Nothing()},
		{Resource: "c", Labels: labels.Everything(), Fields: fields.Everything()},
	}, muxd.MirrorOptions{})
	for i, selection := range server.Accept().Request.Selections {
		selector, err := labels.Parse(selection.LabelSelector)
		must(t, err)
		equal(t, selector.Matches(labels.Set{}), i == 2)
	}
}

func TestCloseEndsWhateverWaits(t *testing.T) {
	server, client := setup(t)
	ctx, selections := context.Background(), muxd.Select("", "cm")
	mirror := client.Mirror(ctx, selections, muxd.MirrorOptions{})
	queue, watch := mirror.Queue(), client.Watch(ctx, selections, muxd.WatchOptions{})
	waits := []<-chan error{
		askStatus(client),
		async(func() error { return mirror.WaitFor(ctx, 9) }),
		async(func() error { _, err := queue.Next(ctx); return err }),
		async(func() error { _, err := watch.Next(); return err }),
	}
	server.NextCall()
	server.Accept()
	server.Accept()
	client.Close()
	late := client.Mirror(ctx, selections, muxd.MirrorOptions{})
	for i, wait := range append(waits, askStatus(client), async(func() error { return late.WaitSynced(ctx) })) {
		if err := standin.Receive(t, wait); !errors.Is(err, muxd.ErrClosed) || muxd.IsRetryable(err) {
			t.Errorf("wait %d ended with %v", i, err)
		}
	}
}
