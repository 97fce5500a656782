package viewrest_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/utils/ptr"

	muxd "muxd.example/go"
	"muxd.example/go/muxdv1"
	"muxd.example/go/view"
	"muxd.example/go/viewrest"
)

var (
	tenant = labels.Set{"tenant": "true"}
	head   = metav1.ObjectMeta{Namespace: "a", Name: "p", ResourceVersion: "7"}
)

// over returns a storage whose view is built, and whose API server has this one primary.
func over[P any](t *testing.T, m *standIn, selection muxd.Selection, primary *P, lookups ...view.Lookup) (*viewrest.Storage[P, thing], context.Context) {
	base, ctx := serve(t, m)
	worker := &view.Worker[P, thing]{Client: base.Worker.Client, Log: slog.New(slog.DiscardHandler), View: &view.View[P, thing]{
		Primary: selection,
		Related: func(*P) ([]view.Lookup, error) { return lookups, nil },
		Build: func(*P, view.Related) ([]view.Output[thing], error) {
			return view.One(&thing{ObjectMeta: head}), nil
		},
		OnError: func(*P, error) []view.Output[thing] { return view.One(&thing{ObjectMeta: head}) },
	}}
	go worker.Run(ctx)
	built := func(context.Context) (bool, error) { return worker.Built(), nil }
	if err := wait.PollUntilContextTimeout(ctx, time.Millisecond, 20*time.Second, true, built); err != nil {
		t.Fatal(err)
	}
	return &viewrest.Storage[P, thing]{
		Worker:      worker,
		Kind:        base.Kind,
		ReadPrimary: func(context.Context, string, string) (*P, error) { return primary, nil },
	}, request.WithNamespace(ctx, "a")
}

// answers checks the status of each aid that is handed, or reads, this primary.
func answers[P any](t *testing.T, want int32, selection muxd.Selection, primary *P) {
	t.Helper()
	s, ctx := over(t, &standIn{}, selection, primary)
	rendered, err := s.Render(ctx, primary, "p")
	expect(t, code(err), want)
	live, read, err := s.GetLive(ctx, "p")
	expect(t, code(err), want)
	expect(t, rendered != nil || live != nil || read != nil, want == 200)
}

func where(resource, selector string) muxd.Selection {
	return muxd.Selection{Resource: resource, Fields: fields.ParseSelectorOrDie(selector)}
}

func TestAPrimaryOutsideTheSelectionIsNotFound(t *testing.T) {
	secret := &corev1.Secret{ObjectMeta: head, Type: "Opaque"}
	answers(t, 404, muxd.Selection{Resource: "secrets", Labels: tenant.AsSelector()}, secret)
	answers(t, 404, muxd.Selection{Resource: "secrets", Namespaces: []string{"b"}}, secret)
	answers(t, 404, where("secrets", "type!=Opaque"), secret)
	answers(t, 404, where("secrets", "metadata.name!=p"), secret)
	answers(t, 404, where("pods", "spec.hostNetwork!=false"), &corev1.Pod{ObjectMeta: head})
}

func TestAPrimaryInsideTheSelectionIsServed(t *testing.T) {
	secret := &corev1.Secret{ObjectMeta: head, Type: "Opaque"}
	secret.Labels = tenant
	all := where("secrets", "type=Opaque,metadata.name=p")
	all.Namespaces, all.Labels = []string{"a"}, tenant.AsSelector()
	answers(t, 200, all, secret)
	answers(t, 200, where("pods", "spec.hostNetwork=false,spec.nodeName="), &corev1.Pod{ObjectMeta: head})
	answers(t, 200, muxd.Selection{Resource: "nodes", Namespaces: []string{"b"}}, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "p"}})
	answers(t, 200, where("things.shop.example", "spec.on!=false"), &unstructured.Unstructured{Object: map[string]any{"kind": "Thing"}})
}

type toggle struct {
	metav1.ObjectMeta `json:"metadata"`
	Plain             bool  `json:"plain"`
	Omitted           bool  `json:"omitted,omitempty"`
	Pointer           *bool `json:"pointer,omitempty"`
}

const toggles = "toggles.shop.example"

// asks checks that the answer for this primary is muxd's.
func asks[P any](t *testing.T, selection muxd.Selection, primary *P) {
	t.Helper()
	for want, m := range map[int32]*standIn{
		200: {objects: []*muxdv1.Object{{Namespace: "a", Name: "p", Revision: 7}}},
		404: {},
		503: {failure: codes.OutOfRange},
	} {
		s, ctx := over(t, m, selection, primary)
		_, _, err := s.GetLive(ctx, "p")
		expect(t, code(err), want)
		_, err = s.Render(ctx, primary, "p")
		expect(t, code(err), want)
		if len(m.lists) == 0 {
			t.Fatalf("muxd was not asked about %v", selection)
		}
		asked := (<-m.lists).Selections[0]
		expect(t, asked.Resource+" "+strings.Join(asked.Namespaces, ","), selection.Resource+" a")
		expect(t, strings.HasSuffix(asked.FieldSelector, "metadata.name=p"), true)
	}
}

func TestMuxdDecidesWhenTheTypeLosesWhatIsSelectedBy(t *testing.T) {
	asks(t, where("secrets", "type!=Opaque"), &thing{ObjectMeta: head})
	asks(t, where("secrets", "type=Opaque"), &thing{ObjectMeta: head})
	asks(t, where("pods", "spec.nodeName="), &thing{ObjectMeta: head})
	asks(t, where("events", "source!=kubelet"), &thing{ObjectMeta: head})
	asks(t, where(toggles, "omitted!=false"), &toggle{ObjectMeta: head})
	asks(t, where(toggles, "plain=false"), &toggle{ObjectMeta: head})

	type bare struct {
		Metadata struct {
			Namespace       string `json:"namespace"`
			Name            string `json:"name"`
			ResourceVersion string `json:"resourceVersion"`
		} `json:"metadata"`
	}
	primary := &bare{}
	primary.Metadata.Namespace, primary.Metadata.Name, primary.Metadata.ResourceVersion = "a", "p", "7"
	asks(t, muxd.Selection{Resource: "secrets", Labels: tenant.AsSelector()}, primary)

	// These do not even say which object to ask about.
	answers(t, 500, muxd.Selection{Labels: tenant.AsSelector()}, &struct{}{})
	answers(t, 500, muxd.Selection{Namespaces: []string{"b"}}, &struct{}{})

	// Here the answer is the same whatever was lost.
	answers(t, 200, where(toggles, "omitted!=true,plain!=true,pointer=false"), &toggle{ObjectMeta: head, Pointer: ptr.To(false)})
	answers(t, 404, where(toggles, "omitted=true"), &toggle{ObjectMeta: head})
	answers(t, 404, where("secrets", "type!=Opaque,metadata.name=q"), &thing{ObjectMeta: head})

	// A dry-run create has no revision, and shows nothing that is stored.
	answers(t, 200, where("secrets", "type=Opaque"), &thing{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "p"}})
}

func TestALaterStateDoesNotVouchForAPrimary(t *testing.T) {
	m := &standIn{objects: []*muxdv1.Object{{Namespace: "a", Name: "p", Revision: 8}}}
	s, ctx := over(t, m, where("secrets", "type=Opaque"), &thing{ObjectMeta: head})
	_, _, err := s.GetLive(ctx, "p")
	expect(t, code(err), 404)
	expect(t, len(m.lists), 2) // The second is for revision 7 exactly.
}

func TestGetLiveReadsNothingUntilTheViewIsBuilt(t *testing.T) {
	s, ctx := serve(t, &standIn{})
	s.ReadPrimary = func(context.Context, string, string) (*thing, error) {
		return nil, apierrors.NewNotFound(s.GroupResource(), "p")
	}
	_, _, err := s.GetLive(ctx, "p")
	expect(t, code(err), 503)
}

func TestCheckSelected(t *testing.T) {
	check := func(selection muxd.Selection, namespace string, set labels.Set) error {
		s, _ := serve(t, &standIn{})
		s.Worker.View.Primary = selection
		return s.CheckSelected(&thing{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "p", Labels: set}}, "p")
	}
	tenants := muxd.Selection{Resource: "secrets", Namespaces: []string{"a"}, Labels: tenant.AsSelector()}
	expect(t, code(check(tenants, "a", tenant)), 200)
	expect(t, code(check(tenants, "a", nil)), 422)
	expect(t, code(check(tenants, "b", tenant)), 422)
	expect(t, code(check(where("secrets", "metadata.name!=p"), "a", nil)), 422)
	expect(t, code(check(tenants, "", tenant)), 500)

	err := check(where("secrets", "type!=Opaque"), "a", nil)
	expect(t, code(err), 500)
	expect(t, strings.Contains(err.Error(), "selects by type"), true)
}

func TestALookupNeverWidensItsInput(t *testing.T) {
	m := &standIn{}
	s, ctx := over(t, m, muxd.Selection{Resource: "things"}, &thing{ObjectMeta: head}, view.Lookup{Input: "parts", Namespace: "b", Name: "x"})
	for want, input := range map[string]muxd.Selection{
		"a tenant=true type=y,metadata.name=x": {Namespaces: []string{"a"}, Labels: tenant.AsSelector(), Fields: fields.OneTermEqualSelector("type", "y")},
		"b nothing,!nothing ,metadata.name=x":  {Fields: fields.Nothing()},
	} {
		input.Resource = "parts"
		s.Worker.View.Inputs = []view.AnyInput{view.Input[thing]{Selection: input}}
		_, _, err := s.GetLive(ctx, "p")
		expect(t, code(err), 200)
		asked := (<-m.lists).Selections[0]
		expect(t, strings.Join(append(asked.Namespaces, asked.LabelSelector, asked.FieldSelector), " "), want)
	}
}
