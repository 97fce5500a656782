package muxd

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// MirrorOptions refine a Mirror.
type MirrorOptions struct {
	// MetadataOnly leaves each object with its apiVersion, kind and metadata.
	MetadataOnly bool
	// Indexes are for Snapshot.ByIndex, by name.
	Indexes map[string]Index
	// Handlers are called in order, each time that objects change.
	Handlers []Handler
	// From is a whole list of the same selections, to continue from in place of a snapshot.
	From *Listing
}

// Handler gets a new state of a Mirror, and the changes that led to it. The first state counts as
// additions. The mirror stands still meanwhile, so a handler must not wait for it or close it.
type Handler func(*Snapshot, []Change)

// Mirror is a local cache of several resources that is always at one revision. It is safe for
// concurrent use.
type Mirror struct {
	client     *Client
	selections []Selection
	cancel     context.CancelCauseFunc
	done       chan struct{}

	snapshot atomic.Pointer[Snapshot]
	replica  atomic.Pointer[replica] // The one that the stream is on.

	mu      sync.Mutex
	handled *Snapshot     // The last one that the handlers have finished with.
	stepped chan struct{} // Closed and replaced when handled changes.
	health  health
	queues  []*Queue
	err     error
}

// Mirror starts to follow resources that share an etcd. It returns at once, and runs until ctx
// ends, it is closed, or muxd refuses it.
func (c *Client) Mirror(ctx context.Context, selections []Selection, options MirrorOptions) *Mirror {
	m := &Mirror{
		client:     c,
		selections: slices.Clone(selections),
		done:       make(chan struct{}),
		stepped:    make(chan struct{}),
		health:     health{connection: "connecting", snapshot: "waiting for the first snapshot"},
	}
	ctx, m.cancel = c.bind(ctx)
	options.Indexes, options.Handlers = maps.Clone(options.Indexes), slices.Clone(options.Handlers)
	f := newFollower(m, options)
	m.handled, _ = f.store.commit()
	m.snapshot.Store(m.handled)

	c.spawn(func() {
		defer close(m.done)
		err := f.run(ctx)
		m.locked(func() { m.err = err })
	})
	return m
}

// Snapshot returns the present contents. All reads of it are at the same revision.
func (m *Mirror) Snapshot() *Snapshot { return m.snapshot.Load() }

// Stale reports whether the mirror is known to be cut off from the cluster, and why. Reads still
// work then, and show the last revision that it reached.
func (m *Mirror) Stale() (reason string, stale bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.err != nil {
		return "stopped: " + m.err.Error(), true
	}
	reason = m.health.String()
	return reason, reason != ""
}

// Done is closed once the mirror has stopped for good.
func (m *Mirror) Done() <-chan struct{} { return m.done }

// Err says why the mirror stopped. It is nil while the mirror runs.
func (m *Mirror) Err() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.err
}

// Close stops the mirror, and waits for its handlers. Its last snapshot stays readable.
func (m *Mirror) Close() {
	m.cancel(ErrClosed)
	<-m.done
}

func (m *Mirror) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}
