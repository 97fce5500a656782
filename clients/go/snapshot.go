package muxd

import (
	"cmp"
	"iter"

	"github.com/google/btree"
	"google.golang.org/grpc/codes"

	"muxd.example/go/internal/number"
)

// Snapshot is a Mirror's contents at one revision. It never changes, costs nothing to take, and
// may be kept and shared. Its reads take a resource's name, or the spelling that selected it.
type Snapshot struct {
	revision number.Revision
	names    map[string]string // From each spelling to the Resource.Name. Nil before the first sync.
	objects  *btree.BTreeG[row]
	indexes  map[string]*btree.BTreeG[posting]
}

// row is an object, with the values that it is indexed under.
type row struct {
	*Object
	values map[string][]string
}

// posting is one value of one object in an index.
type posting struct {
	value string
	*Object
}

func compareKeys(a, b *Key) int {
	if a.Resource != b.Resource {
		return cmp.Compare(a.Resource, b.Resource)
	}
	if a.Namespace != b.Namespace {
		return cmp.Compare(a.Namespace, b.Namespace)
	}
	return cmp.Compare(a.Name, b.Name)
}

func rowLess(a, b row) bool { return compareKeys(&a.Key, &b.Key) < 0 }

func postingLess(a, b posting) bool {
	return cmp.Or(cmp.Compare(a.value, b.value), compareKeys(&a.Key, &b.Key)) < 0
}

// Revision is zero before the mirror has synced, and if it does not fit. See ResourceVersion.
func (s *Snapshot) Revision() uint64 { return s.revision.Narrow }

// Len counts the objects of all resources.
func (s *Snapshot) Len() int { return s.objects.Len() }

// All yields every object, by resource, namespace and name.
func (s *Snapshot) All() iter.Seq[*Object] {
	return func(yield func(*Object) bool) {
		s.objects.Ascend(func(r row) bool { return yield(r.Object) })
	}
}

// Get returns one object. If there is none, the error satisfies apierrors.IsNotFound.
func (s *Snapshot) Get(resource, namespace, name string) (*Object, error) {
	resource, err := s.resolve(resource)
	if err != nil {
		return nil, err
	}
	key := Key{resource, namespace, name}
	found, ok := s.objects.Get(row{Object: &Object{Key: key}})
	if !ok {
		return nil, notFound(key)
	}
	return found.Object, nil
}

// List returns a resource's objects in one namespace, or with metav1.NamespaceAll, in every one.
func (s *Snapshot) List(resource, namespace string) ([]*Object, error) {
	resource, err := s.resolve(resource)
	if err != nil {
		return nil, err
	}
	var objects []*Object
	first := row{Object: &Object{Key: Key{Resource: resource, Namespace: namespace}}}
	s.objects.AscendGreaterOrEqual(first, func(r row) bool {
		if r.Resource != resource || namespace != "" && r.Namespace != namespace {
			return false
		}
		objects = append(objects, r.Object)
		return true
	})
	return objects, nil
}

// ByIndex returns the objects that one of MirrorOptions.Indexes files under a value.
func (s *Snapshot) ByIndex(index, value string) ([]*Object, error) {
	if s.names == nil {
		return nil, ErrNotSynced
	}
	postings, ok := s.indexes[index]
	if !ok {
		return nil, errorf(codes.InvalidArgument, "the mirror has no index %q", index)
	}
	var objects []*Object
	postings.AscendGreaterOrEqual(posting{value, &Object{}}, func(p posting) bool {
		if p.value != value {
			return false
		}
		objects = append(objects, p.Object)
		return true
	})
	return objects, nil
}

// resolve fails where "not found" would be a guess, which a controller might act on.
func (s *Snapshot) resolve(resource string) (string, error) {
	if s.names == nil {
		return "", ErrNotSynced
	}
	name, ok := s.names[resource]
	if !ok {
		return "", errorf(codes.InvalidArgument, "the mirror does not hold %q", resource)
	}
	return name, nil
}

// Get is Snapshot.Get followed by Decode.
func Get[T any](s *Snapshot, resource, namespace, name string) (*T, error) {
	object, err := s.Get(resource, namespace, name)
	if err != nil {
		return nil, err
	}
	return Decode[T](object)
}

// List is Snapshot.List followed by DecodeAll.
func List[T any](s *Snapshot, resource, namespace string) ([]*T, error) {
	objects, err := s.List(resource, namespace)
	if err != nil {
		return nil, err
	}
	return DecodeAll[T](objects)
}

// ByIndex is Snapshot.ByIndex followed by DecodeAll.
func ByIndex[T any](s *Snapshot, index, value string) ([]*T, error) {
	objects, err := s.ByIndex(index, value)
	if err != nil {
		return nil, err
	}
	return DecodeAll[T](objects)
}
