package view

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	muxd "muxd.example/go"
)

// reads makes the lookups of one request, each once. It is for one goroutine.
type reads struct {
	ctx         context.Context
	client      *muxd.Client
	consistency muxd.Consistency
	started     map[[4]string]func() (*muxd.Listing, error)

	// Of all that find has returned: the last change among the objects, and the least revision
	// that they were read at.
	newest, through uint64
}

func (w *Worker[P, O]) reads(ctx context.Context, consistency muxd.Consistency) *reads {
	started := map[[4]string]func() (*muxd.Listing, error){}
	return &reads{ctx: ctx, client: w.Client, consistency: consistency, started: started}
}

// start begins a lookup, and returns how to wait for it.
func (r *reads) start(selection muxd.Selection, lookup Lookup) func() (*muxd.Listing, error) {
	key := [...]string{selection.Resource, lookup.Namespace, lookup.Name, lookup.selector()}
	if r.started[key] == nil {
		r.started[key] = sync.OnceValues(func() (*muxd.Listing, error) {
			return r.client.List(r.ctx, []muxd.Selection{narrow(selection, lookup)}, muxd.ListOptions{Consistency: r.consistency})
		})
		go r.started[key]()
	}
	return r.started[key]
}

// find is a Finder.
func (r *reads) find(selection muxd.Selection, lookup Lookup) ([][]byte, error) {
	listing, err := r.start(selection, lookup)()
	if err != nil {
		return nil, err
	}
	if r.through == 0 || listing.Revision < r.through {
		r.through = listing.Revision
	}
	var objects [][]byte
	for _, o := range listing.Objects {
		if lookup.Namespace == "" || o.Namespace == "" || o.Namespace == lookup.Namespace {
			objects, r.newest = append(objects, o.JSON), max(r.newest, o.Revision)
		}
	}
	return objects, nil
}

// narrow never widens: a lookup outside the input's namespaces is left for the caller to filter.
func narrow(s muxd.Selection, lookup Lookup) muxd.Selection {
	if lookup.Namespace != "" && (len(s.Namespaces) == 0 || slices.Contains(s.Namespaces, lookup.Namespace)) {
		s.Namespaces = []string{lookup.Namespace}
	}
	if lookup.Name != "" {
		name := fields.OneTermEqualSelector("metadata.name", lookup.Name)
		if s.Fields == nil || s.Fields.Empty() {
			s.Fields = name
		} else {
			s.Fields = fields.AndSelectors(s.Fields, name)
		}
	}
	requirements, _ := labels.ParseToRequirements(lookup.selector()) // Evaluate has checked it.
	if s.Labels == nil {
		s.Labels = labels.Everything()
	}
	s.Labels = s.Labels.Add(requirements...)
	return s
}
