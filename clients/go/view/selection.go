package view

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"

	muxd "muxd.example/go"
	"muxd.example/go/internal/selecting"
)

// Selects reports whether View.Primary would select a primary that is about to be written. It
// fails if a P cannot tell, because it drops a field that is selected by.
func (v *View[P, O]) Selects(primary *P) (bool, error) {
	data, head, err := marshal(primary)
	if err != nil {
		return false, err
	}
	// Its client may supply the namespace, so a missing one does not prove it cluster-scoped.
	if head.Namespace == "" && len(v.Primary.Namespaces) > 0 {
		return false, errors.New("the view selects by namespace, and the primary has none")
	}
	selected, lost, err := selecting.MatchesAs[P](selecting.Selection(v.Primary), data)
	if lost != "" {
		return false, errLost[P](lost)
	}
	return selected, err
}

// selects is for a primary from the API server. Where a P cannot tell, muxd has the whole object.
func (w *Worker[P, O]) selects(ctx context.Context, data []byte, head metav1.Object, revision uint64) (bool, error) {
	selected, lost, err := selecting.MatchesAs[P](selecting.Selection(w.View.Primary), data)
	if lost == "" {
		return selected, err
	}
	if revision == 0 {
		if _, keepsRevision := any(new(P)).(metav1.Object); !keepsRevision {
			return false, errLost[P](lost)
		}
		return true, nil // A dry-run create, which shows nothing that is stored.
	}

	one := []muxd.Selection{narrow(w.View.Primary, Lookup{Namespace: head.GetNamespace(), Name: head.GetName()})}
	// The exact revision may be long out of muxd's history, so it is only for a primary that has
	// changed since.
	for _, consistency := range []muxd.Consistency{muxd.AtLeast(revision), muxd.Exactly(revision)} {
		listing, err := w.Client.List(ctx, one, muxd.ListOptions{Consistency: consistency, MetadataOnly: true})
		if status.Code(err) == codes.OutOfRange { // The caller named no revision, and can just retry.
			return false, &muxd.Error{Code: codes.Unavailable, Message: "the primary's revision is not at hand"}
		}
		if err != nil || len(listing.Objects) == 0 {
			return false, err
		}
		if slices.ContainsFunc(listing.Objects, func(o *muxd.Object) bool { return o.Revision == revision }) {
			return true, nil
		}
	}
	return false, nil
}

func errLost[P any](path string) error {
	return fmt.Errorf("the view selects by %s, which a %T does not preserve: declare it, as a pointer if it is a bool or a number", path, new(P))
}

func marshal(primary any) ([]byte, *metav1.PartialObjectMetadata, error) {
	data, err := json.Marshal(primary)
	if err != nil {
		return nil, nil, err
	}
	head := &metav1.PartialObjectMetadata{}
	return data, head, json.Unmarshal(data, head)
}
