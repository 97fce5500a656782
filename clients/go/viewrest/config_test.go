package viewrest_test

import (
	"log/slog"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/client-go/dynamic"

	muxd "muxd.example/go"
	"muxd.example/go/muxdv1"
	"muxd.example/go/view"
	"muxd.example/go/viewrest"
)

type config = viewrest.Config[thing, thing]

var public = schema.GroupVersion{Group: "public.example", Version: "v1"}

func sound(t *testing.T, m *standIn) config {
	handWritten, _ := serve(t, m)
	return config{
		Client: handWritten.Worker.Client, Scheme: runtime.NewScheme(), Log: slog.New(slog.DiscardHandler),
		Kind: public.WithKind("Thing"), Resource: "things", EmptyList: &metav1.PartialObjectMetadataList{},
		View: view.Map(muxd.Selection{Resource: "cm"}, "1", func(p *thing) (*thing, error) { return p, nil }),
	}
}

func start(t *testing.T, c config) viewrest.REST {
	t.Helper()
	storage, err := viewrest.New(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(storage.Destroy)
	return storage
}

func writes() *viewrest.Writes[thing, thing] {
	return &viewrest.Writes[thing, thing]{Cluster: &dynamic.DynamicClient{}, ToPrimary: func(_, _ *thing) field.ErrorList { return nil }}
}

func TestAConfigurationThatCannotWorkFailsAtOnce(t *testing.T) {
	for want, spoil := range map[string]func(*config){
		"are required":           func(c *config) { c.Scheme = nil },
		"lower-case plural":      func(c *config) { c.Resource = "Things" },
		"begins with a capital":  func(c *config) { c.Kind.Kind = "thing" },
		"not a list of":          func(c *config) { c.EmptyList = &corev1.PodList{} },
		"needs a CodeVersion":    func(c *config) { c.View.CodeVersion = "" },
		"OnError":                func(c *config) { c.View.OnError = nil },
		"need a Resource":        func(c *config) { c.View.Primary.Resource = "" },
		"not a path":             func(c *config) { c.View.SelectableFields = []string{".spec"} },
		"named twice":            func(c *config) { c.View.Inputs = []view.AnyInput{view.Input[thing]{Selection: c.View.Primary}} },
		"that the server serves": func(c *config) { c.View.Resource = public.WithResource("things") },
		"needs Writes":           func(c *config) { c.Reads = viewrest.AfterOwnWrites },
		"means nothing":          func(c *config) { c.Reads = 9 },
		"a Name and a Value":     func(c *config) { c.Columns = []viewrest.Column[thing]{{Name: "Size"}} },
		"Cluster and ToPrimary":  func(c *config) { c.Writes = &viewrest.Writes[thing, thing]{} },
		"PrimaryName":            func(c *config) { c.Writes, c.View.PrimaryName = writes(), nil },
		"the scheme has a":       func(c *config) { c.Scheme.AddKnownTypeWithName(c.Kind, &corev1.Pod{}) },
		"SharedTypeMeta":         func(c *config) { c.Scheme.AddKnownTypeWithName(public.WithKind("Other"), &thing{}) },
	} {
		c := sound(t, &standIn{})
		spoil(&c)
		if _, err := viewrest.New(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestNewRegistersFieldsAndHasOnlyTheVerbsAsked(t *testing.T) {
	c := sound(t, &standIn{})
	c.View.SelectableFields = []string{"spec.size"}
	_, canWrite := start(t, c).(rest.Creater)
	expect(t, canWrite, false)
	for label, want := range map[string]bool{"spec.size": true, "metadata.name": true, "spec.color": false} {
		_, _, err := c.Scheme.ConvertFieldLabel(c.Kind, label, "")
		expect(t, err == nil, want)
	}
	c.Writes = writes()
	_, canWrite = start(t, c).(rest.StandardStorage)
	expect(t, canWrite, true)
}

func TestOnlyAWatchThatCanResumeIsToldToRetry(t *testing.T) {
	_, ctx := serve(t, &standIn{})
	c := sound(t, &standIn{failure: codes.Unavailable})
	c.Reads = viewrest.Cached
	expect(t, drain(start(t, c).Watch(ctx, &options{ResourceVersion: "7"})), "429")
	expect(t, drain(start(t, c).Watch(ctx, &options{})), "503")

	added := &muxdv1.Event{Type: muxdv1.EventType_EVENT_TYPE_ADDED, Object: body("a"), WideRevision: "170000000000000000799999123"}
	c.Client = sound(t, &standIn{events: []*muxdv1.Event{added}}).Client
	expect(t, drain(start(t, c).Watch(ctx, &options{ResourceVersion: "7"})), "ADDED a@"+added.WideRevision+", ERROR 429")
	expect(t, drain(start(t, c).Watch(ctx, &options{})), "ADDED a@"+added.WideRevision+", ERROR 503")
}
