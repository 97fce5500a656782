package viewrest

import (
	"errors"
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"

	muxd "muxd.example/go"
	"muxd.example/go/internal/revision"
)

func TestAWriteKeepsWhatThePrimarysTypeLacks(t *testing.T) {
	type part struct {
		Known int `json:"known,omitempty"`
	}
	type partial struct {
		metav1.ObjectMeta `json:"metadata"`
		Spec              struct {
			Size   int64  `json:"size"`
			Old    string `json:"old,omitempty"`
			Absent bool   `json:"absent"`
			Values any    `json:"values"`
		} `json:"spec"`
		Emptied part  `json:"emptied,omitzero"`
		Removed *part `json:"removed,omitempty"`
	}
	w := &writable[partial, metav1.PartialObjectMetadata]{}
	w.ToPrimary = func(_ *metav1.PartialObjectMetadata, p *partial) field.ErrorList {
		p.ObjectMeta = metav1.ObjectMeta{} // It must not turn the write into a blind one.
		p.Spec.Size, p.Spec.Old, p.Spec.Values = 1<<53+1, "", map[string]any{"unset": nil}
		p.Emptied, p.Removed = part{}, nil
		return nil
	}
	const head = `"kind":"P","metadata":{"name":"p","resourceVersion":"7","uid":"u"},`
	const parts = `{"apiVersion":"v1","emptied":{"known":1,"other":2},"removed":{"known":1,"other":2},`
	stored := &unstructured.Unstructured{}
	if err := stored.UnmarshalJSON([]byte(parts + head + `"spec":{"big":9007199254740995,"old":"x","size":1},"status":{"a":[1]}}`)); err != nil {
		t.Fatal(err)
	}

	next, err := w.convert(&metav1.PartialObjectMetadata{}, stored)
	if err != nil {
		t.Fatal(err)
	}
	got, _ := json.Marshal(next.Object)
	if want := `{"apiVersion":"v1","emptied":{"other":2},` + head + `"spec":{"big":9007199254740995,"size":9007199254740993,"values":{"unset":null}},"status":{"a":[1]}}`; string(got) != want {
		t.Errorf("got %s", got)
	}
}

func TestOnlyARefusalOfTheCallersWriteIsPassedOn(t *testing.T) {
	w := &writable[any, any]{}
	for why, want := range map[string]int32{
		`User "server" cannot create resource "releases" in API group "deploy.example"`: 500,
		"exceeded quota: releases": 403,
	} {
		err := w.reword(apierrors.NewForbidden(schema.GroupResource{}, "x", errors.New(why)), "x")
		if got := err.(apierrors.APIStatus).Status().Code; got != want {
			t.Errorf("%s: got %d", why, got)
		}
	}
}

func TestOwnWrites(t *testing.T) {
	key, everything := types.NamespacedName{Namespace: "a", Name: "x"}, types.NamespacedName{}
	written := func(at uint64) ownWrite { return ownWrite{object: &muxd.Object{}, at: revision.View{Input: at}} }
	describe := func(p pending) string { return fmt.Sprint(p.at.Input, p.object != nil, p.deletions || p.lost) }
	o := &ownWrites{}
	check := func(key types.NamespacedName, builds uint64, want string) {
		t.Helper()
		if got := describe(o.pending(key, builds)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}

	o.note(key, written(7), 1)
	o.note(key, written(6), 1)
	check(key, 1, "7 true false")
	check(types.NamespacedName{Namespace: "b"}, 1, "0 false false")

	listing := o.pending(everything, 1)
	o.note(key, ownWrite{at: revision.View{Input: 7}, uid: "u"}, 1)
	o.note(key, written(7), 1)
	o.forget(listing) // It began before the deletion.
	o.reached(revision.View{Input: 9})
	check(everything, 1, "7 false true")
	o.forget(o.pending(everything, 1))
	check(everything, 1, "0 false false")

	check(key, 2, "0 false true")
	o.forget(o.pending(key, 2)) // One namespace does not stand for all.
	check(key, 2, "0 false true")
	o.forget(o.pending(everything, 2))
	for i := range maxOwnWrites {
		o.note(types.NamespacedName{Namespace: "b", Name: fmt.Sprint(i)}, written(10), 2)
	}
	check(key, 2, "0 false false")
	o.note(key, written(11), 2)
	check(key, 2, "11 true true")
}
