package muxd

import (
	"bytes"

	"github.com/google/btree"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// Change is what happened to one object of a Mirror.
type Change struct {
	// Type is Added, Modified or Deleted.
	Type EventType
	// Object is the new state, or for Deleted, the last one.
	*Object
	// Old is the state before, for Modified.
	Old *Object
}

// Index files the objects of one resource under values of the caller's choosing.
type Index struct {
	// Resource is the resource's name, or the spelling that selected it.
	Resource string
	// Values is called once for each version of each object.
	Values func(*Object) []string
}

// IndexBy makes an Index of decoded objects. One that is not a valid T is logged and left out.
func IndexBy[T any](resource string, values func(*T) []string) Index {
	return Index{Resource: resource, Values: func(object *Object) []string {
		value, err := Decode[T](object)
		if err != nil {
			utilruntime.HandleError(err)
			return nil
		}
		return values(value)
	}}
}

// store is a Mirror's working copy, which only its goroutine touches. The trees are copy-on-write,
// so a snapshot shares all that later changes leave alone.
type store struct {
	Snapshot
	definitions map[string]Index
	changes     []Change // Since the last commit.
}

// A small degree keeps down what the first write after each commit must copy.
const treeDegree = 16

func newStore(definitions map[string]Index) *store {
	s := &store{definitions: definitions}
	s.objects = btree.NewG(treeDegree, rowLess)
	s.indexes = map[string]*btree.BTreeG[posting]{}
	for name := range definitions {
		s.indexes[name] = btree.NewG(treeDegree, postingLess)
	}
	return s
}

// commit returns the present state, and the changes that led to it from the last one.
func (s *store) commit() (*Snapshot, []Change) {
	snapshot, changes := s.Snapshot, s.changes
	snapshot.objects = s.objects.Clone()
	snapshot.indexes = make(map[string]*btree.BTreeG[posting], len(s.indexes))
	for name, postings := range s.indexes {
		snapshot.indexes[name] = postings.Clone()
	}
	s.changes = nil
	return &snapshot, changes
}

func (s *store) put(object *Object) {
	fresh := row{object, s.valuesOf(object)}
	old, existed := s.objects.ReplaceOrInsert(fresh)
	s.reindex(old, fresh)
	switch {
	case !existed:
		s.changes = append(s.changes, Change{Type: Added, Object: object})
	case old.UID != object.UID:
		s.changes = append(s.changes, Change{Type: Deleted, Object: old.Object}, Change{Type: Added, Object: object})
	default:
		s.changes = append(s.changes, Change{Type: Modified, Object: object, Old: old.Object})
	}
}

func (s *store) remove(object *Object) {
	if old, existed := s.objects.Delete(row{Object: object}); existed {
		s.reindex(old, row{})
		s.changes = append(s.changes, Change{Type: Deleted, Object: object})
	}
}

// replace makes these the only objects, by the fewest changes.
func (s *store) replace(objects []*Object) {
	kept := make(map[Key]bool, len(objects))
	for _, object := range objects {
		kept[object.Key] = true
	}
	var gone []*Object
	for object := range s.All() {
		if !kept[object.Key] {
			gone = append(gone, object)
		}
	}
	for _, object := range gone {
		s.remove(object)
	}
	for _, object := range objects {
		// After an etcd restore, one revision can stand for two different states.
		old, ok := s.objects.Get(row{Object: object})
		if !ok || old.UID != object.UID || old.revision() != object.revision() || !bytes.Equal(old.JSON, object.JSON) {
			s.put(object)
		}
	}
}

func (s *store) valuesOf(object *Object) map[string][]string {
	var values map[string][]string
	for name, index := range s.definitions {
		if s.names[index.Resource] != object.Resource {
			continue
		}
		if values == nil {
			values = map[string][]string{}
		}
		values[name] = index.Values(object)
	}
	return values
}

func (s *store) reindex(old, fresh row) {
	for name, values := range old.values {
		for _, value := range values {
			s.indexes[name].Delete(posting{value, old.Object})
		}
	}
	for name, values := range fresh.values {
		for _, value := range values {
			s.indexes[name].ReplaceOrInsert(posting{value, fresh.Object})
		}
	}
}
