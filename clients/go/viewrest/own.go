package viewrest

import (
	"context"
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints/request"

	muxd "muxd.example/go"
	"muxd.example/go/internal/revision"
)

// Past this many writes that no read has seen in the view, one fresh read stands in for them all.
const maxOwnWrites = 1024

// ownWrite is one that the view may not have yet.
type ownWrite struct {
	// object is the answer that it got, or nil for a deletion.
	object *muxd.Object
	// at is the primary's change. The API server does not say when it deleted something, so for a
	// deletion this is the change before, and uid is what went.
	at  revision.View
	uid types.UID

	serial uint64
}

// isIn says whether a read of the object, at a revision of the view, reflects the write.
func (w ownWrite) isIn(held *muxd.Object, at revision.View) bool {
	return at.Input >= w.at.Input && (w.object != nil || held == nil || held.UID != w.uid)
}

type ownWrites struct {
	mu     sync.Mutex
	writes map[types.NamespacedName]ownWrite
	serial uint64
	// lost is the serial at which it lost track of some writes, or zero.
	lost   uint64
	builds uint64
}

func keyOf(ctx context.Context, name string) types.NamespacedName {
	return types.NamespacedName{Namespace: request.NamespaceValue(ctx), Name: name}
}

func (o *ownWrites) note(key types.NamespacedName, write ownWrite, builds uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.follow(builds)
	// Answers can overtake each other.
	if known, ok := o.writes[key]; ok && (known.at.Input > write.at.Input || known.at.Input == write.at.Input && known.object == nil) {
		return
	}
	o.serial++
	if len(o.writes) >= maxOwnWrites {
		o.writes, o.lost = nil, o.serial
	}
	if o.writes == nil {
		o.writes = map[types.NamespacedName]ownWrite{}
	}
	write.serial = o.serial
	o.writes[key] = write
}

// follow notices a view that was built anew. It can be behind the last, or in a restored cluster.
func (o *ownWrites) follow(builds uint64) {
	if builds > o.builds && o.serial > 0 {
		o.serial++
		o.lost = o.serial
	}
	o.builds = max(o.builds, builds)
}

// pending is what a read has to reflect.
type pending struct {
	ownWrite // The newest.
	// deletions and lost each mean that no revision of the view is known to have it all.
	deletions, lost bool
	// The scope that was looked at, and when.
	namespace string
	serial    uint64
}

// pending takes a key without a name for a namespace, or for everything.
func (o *ownWrites) pending(key types.NamespacedName, builds uint64) pending {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.follow(builds)
	found := pending{ownWrite: o.writes[key], lost: o.lost != 0, namespace: key.Namespace, serial: o.serial}
	if key.Name == "" {
		for other, write := range o.writes {
			if key.Namespace == "" || other.Namespace == key.Namespace {
				found.deletions = found.deletions || write.object == nil
				if write.at.Input > found.at.Input {
					found.ownWrite = write
				}
			}
		}
	}
	return found
}

// forget drops what was pending, once the view is known to have it.
func (o *ownWrites) forget(p pending) {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.writes, func(key types.NamespacedName, write ownWrite) bool {
		return write.serial <= p.serial && (p.namespace == "" || key.Namespace == p.namespace)
	})
	if p.lost && p.namespace == "" && o.lost <= p.serial {
		o.lost = 0
	}
}

// reached drops the writes that a view at this revision has. It keeps deletions.
func (o *ownWrites) reached(at revision.View) {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.writes, func(_ types.NamespacedName, write ownWrite) bool {
		return write.object != nil && write.at.Input <= at.Input
	})
}

// findAfterOwnWrites repeats the answer to a write until the view has it.
func (r *readable[P, O]) findAfterOwnWrites(ctx context.Context, name string) (*muxd.Object, error) {
	p := r.own.pending(keyOf(ctx, name), r.Worker.Builds())
	if p.lost {
		r.regainTrack()
		return r.findFresh(ctx, name)
	}
	held, at, err := r.find(ctx, name, muxd.AnyRevision())
	if err == nil && !p.isIn(held, at) {
		return p.object, nil
	}
	return held, err
}

// afterOwnWrites waits for the view, since a list has to be its state at one revision.
func (r *readable[P, O]) afterOwnWrites(ctx context.Context, namespace string) (_ muxd.Consistency, err error) {
	p := r.own.pending(types.NamespacedName{Namespace: namespace}, r.Worker.Builds())
	switch {
	case p.lost && namespace != "":
		r.regainTrack()
		fallthrough
	case p.lost || p.deletions:
		_, err = r.Worker.CatchUp(ctx, namespace)
	case p.object != nil:
		_, err = r.Worker.Reach(ctx, muxd.AtLeastVersion(p.at.After(p.at.Input).String()))
	default:
		return muxd.AnyRevision(), nil
	}
	if err != nil {
		return muxd.Consistency{}, translateAtLeast(err)
	}
	r.own.forget(p)
	return muxd.AnyRevision(), nil
}

// regainTrack proves the whole view once, which no request for a part of it should have to wait for.
func (r *readable[P, O]) regainTrack() {
	if !r.regaining.Swap(true) {
		go func() {
			defer r.regaining.Store(false)
			_, _ = r.afterOwnWrites(r.life, "") // If it fails, the next read tries again.
		}()
	}
}
