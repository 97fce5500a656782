package muxd

import (
	"k8s.io/utils/ptr"

	"muxd.example/go/internal/number"
)

// assembler turns events into whole revisions. It keeps back whatever would leave the store in a
// state that the cluster was never in: part of a snapshot, or part of a shared revision.
type assembler struct {
	store *store
	// moved says that the store has reached another state. Whoever commits it clears this.
	moved bool

	loading  bool
	snapshot []*Object // While loading.
	latest   []Event   // The changes of the newest revision, until it is known to be complete.
}

func (a *assembler) add(event Event) {
	switch event.Type {
	case Reset:
		a.loading, a.snapshot, a.latest = true, nil, nil
	case Synced:
		a.store.replace(a.snapshot)
		a.loading, a.snapshot = false, nil
		a.reach(event.revision())
	case Bookmark:
		if !a.loading && !event.revision().Before(a.held()) {
			a.applyLatest()
			a.reach(event.revision())
		}
	case Added, Modified, Deleted:
		if a.loading {
			a.snapshot = append(a.snapshot, ptr.To(event.Object))
			return
		}
		if event.revision() != a.held() {
			a.applyLatest()
		}
		a.latest = append(a.latest, event)
	}
}

// pause marks the end of a batch, which may fall inside a shared revision.
func (a *assembler) pause() {
	if len(a.latest) == 1 && !mayShareRevision(a.latest[0]) {
		a.applyLatest()
	}
}

// Kubernetes Events that expire together are deleted at one revision.
func mayShareRevision(event Event) bool {
	return event.Type == Deleted && (event.Resource == "events" || event.Resource == "events.events.k8s.io")
}

// held returns the revision that is waiting for a later event or a bookmark, or zero.
func (a *assembler) held() number.Revision {
	if len(a.latest) == 0 {
		return number.Revision{}
	}
	return a.latest[0].revision()
}

func (a *assembler) applyLatest() {
	for _, event := range a.latest {
		if event.Type == Deleted {
			a.store.remove(ptr.To(event.Object))
		} else {
			a.store.put(ptr.To(event.Object))
		}
		a.reach(event.revision())
	}
	clear(a.latest)
	a.latest = a.latest[:0]
}

func (a *assembler) reach(revision number.Revision) { a.store.revision, a.moved = revision, true }
