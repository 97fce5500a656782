package viewrest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/client-go/dynamic/fake"

	muxd "muxd.example/go"
	"muxd.example/go/internal/standin"
	"muxd.example/go/muxdv1"
	"muxd.example/go/view"
	"muxd.example/go/viewrest"
)

const storedJSON = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"a","name":"x","uid":"u","resourceVersion":"7","annotations":{"kept":"yes"}}}`

// lagging is a muxd that still holds a grant which the cluster no longer has.
type lagging struct{ standIn }

func (*lagging) Get(context.Context, *muxdv1.GetRequest) (*muxdv1.GetResponse, error) {
	return &muxdv1.GetResponse{Objects: []*muxdv1.Object{{}}, Revision: 500}, nil
}

func (*lagging) List(_ context.Context, r *muxdv1.ListRequest) (*muxdv1.ListResponse, error) {
	page := &muxdv1.ListResponse{Revision: 9, Resources: []*muxdv1.Resource{{Version: "v1", Plural: "configmaps", Kind: "ConfigMap"}}}
	if r.Selections[0].Resource == "cm" {
		page.Objects = []*muxdv1.Object{{Object: []byte(storedJSON), Revision: 7}}
	} else if r.Consistency.GetAny() {
		page.Objects = []*muxdv1.Object{{Object: body("alice"), Revision: 6}}
	}
	return page, nil
}

// writable returns a storage over one stored primary, and a count of the writes to the cluster.
func writable(t *testing.T, v *view.View[thing, thing], visible func(user.Info, []string) bool) (rest.StandardStorage, context.Context, func() int) {
	client := connect(t, &lagging{})
	stored := &unstructured.Unstructured{}
	if err := stored.UnmarshalJSON([]byte(storedJSON)); err != nil {
		t.Fatal(err)
	}

	cluster := fake.NewSimpleDynamicClient(runtime.NewScheme(), stored)
	storage := start(t, config{
		Client: client, Scheme: runtime.NewScheme(), Log: slog.New(slog.DiscardHandler), View: v, Visible: visible,
		Kind: public.WithKind("Thing"), Resource: "things", EmptyList: &metav1.PartialObjectMetadataList{},
		Writes: &viewrest.Writes[thing, thing]{Cluster: cluster, ToPrimary: func(desired, primary *thing) field.ErrorList {
			viewrest.CopyMetadata(primary, desired)
			return nil
		}},
	})
	served := func(context.Context) (bool, error) { return storage.Condition().Served, nil }
	if err := wait.PollUntilContextTimeout(t.Context(), time.Millisecond, standin.Patience, true, served); err != nil {
		t.Fatal(err)
	}
	ctx := request.WithNamespace(request.WithUser(t.Context(), &user.DefaultInfo{Name: "alice"}), "a")
	return storage.(rest.StandardStorage), ctx, func() (writes int) {
		for _, action := range cluster.Actions() {
			if action.GetVerb() != "get" {
				writes++
			}
		}
		return writes
	}
}

func label(ctx context.Context, s rest.Updater, key string) int32 {
	patch := rest.DefaultUpdatedObjectInfo(nil, func(_ context.Context, _, old runtime.Object) (runtime.Object, error) {
		old.(*thing).Labels = map[string]string{key: ""}
		return old, nil
	})
	_, _, err := s.Update(ctx, "x", patch, nil, nil, false, &metav1.UpdateOptions{})
	return code(err)
}

func mapping(fails func(*thing) bool) *view.View[thing, thing] {
	return view.Map(muxd.Selection{Resource: "cm"}, "1", func(p *thing) (*thing, error) {
		if fails(p) {
			return nil, errors.New("cannot parse")
		}
		object := &thing{}
		viewrest.CopyMetadata(object, p)
		return object, nil
	})
}

func TestAWriteThatBuildWouldFailOnIsRefused(t *testing.T) {
	s, ctx, writes := writable(t, mapping(func(p *thing) bool { _, bad := p.Labels["bad"]; return bad }), nil)
	created := &thing{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "y", Labels: map[string]string{"bad": ""}}}
	_, err := s.Create(ctx, created, nil, &metav1.CreateOptions{})
	expect(t, fmt.Sprint(code(err), label(ctx, s, "bad"), writes()), "422 422 0")
	expect(t, fmt.Sprint(label(ctx, s, "good"), writes()), "200 1")
}

func TestWhatOnErrorMadeIsWrittenBackOnlyIfItIsWhole(t *testing.T) {
	v := mapping(func(*thing) bool { return true })
	s, ctx, writes := writable(t, v, nil)
	expect(t, fmt.Sprint(label(ctx, s, "any"), writes()), "422 0")
	_, _, err := s.Delete(ctx, "x", nil, nil)
	expect(t, fmt.Sprint(code(err), writes()), "200 1")

	v.OnError = func(p *thing, _ error) []view.Output[thing] {
		return view.One(&thing{ObjectMeta: metav1.ObjectMeta{Name: p.Name, Labels: p.Labels, Annotations: p.Annotations}})
	}
	s, ctx, _ = writable(t, v, nil)
	expect(t, label(ctx, s, "any"), 200)
}

func TestARevokedGrantAllowsNoWrite(t *testing.T) {
	grants, v := view.Input[thing]{Selection: muxd.Selection{Resource: "grants"}}, mapping(nil)
	v.Inputs = []view.AnyInput{grants}
	v.Related = func(*thing) ([]view.Lookup, error) { return []view.Lookup{grants.Labeled("a", nil)}, nil }
	v.Build = func(p *thing, related view.Related) ([]view.Output[thing], error) {
		found, err := grants.In(related)
		return view.One(&thing{ObjectMeta: metav1.ObjectMeta{Name: p.Name}}, fmt.Sprint(len(found))), err
	}
	s, ctx, writes := writable(t, v, func(_ user.Info, grants []string) bool { return grants[0] != "0" })
	expect(t, fmt.Sprint(label(ctx, s, "any"), writes()), "404 0")
}

func TestAViewOfTheWrongScopeFailsAloud(t *testing.T) {
	v := mapping(func(*thing) bool { return false })
	v.ClusterScoped = true
	if _, err := v.Evaluate([]byte(storedJSON), nil, nil); err == nil {
		t.Error("it would be served as empty")
	}
}
