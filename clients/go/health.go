package muxd

import (
	"maps"
	"slices"
	"strings"
)

// health is every reason why a Mirror may be behind the cluster. An empty one does not apply.
type health struct {
	connection string
	snapshot   string
	queue      string
	sources    map[source]string
}

// source tells apart the watches behind one resource, of which each namespace may have its own.
// An older muxd names none, so there a resource has its latest status.
type source struct{ resource, name string }

// connected forgets the sources, since each stream reports their troubles anew.
func (h *health) connected() { h.connection, h.sources = "", map[source]string{} }

func (h *health) observe(event Event) {
	switch event.Type {
	case Reset:
		h.snapshot = "waiting for a new snapshot after a reset (" + event.Reason + "): " + event.Message
	case Status:
		key := source{event.Resource, event.Source}
		if event.State == SourceLive {
			delete(h.sources, key)
		} else {
			h.sources[key] = event.Resource + " is " + string(event.State) + " (" + event.Message + ")"
		}
	}
}

func (h *health) String() string {
	reasons := append([]string{h.connection, h.snapshot, h.queue}, slices.Sorted(maps.Values(h.sources))...)
	return strings.Join(slices.DeleteFunc(reasons, func(r string) bool { return r == "" }), "; ")
}
