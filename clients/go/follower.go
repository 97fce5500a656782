package muxd

import (
	"context"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"

	"muxd.example/go/internal/number"
	"muxd.example/go/muxdv1"
)

// follower is a Mirror's goroutine: it reads the subscription, and publishes each whole state.
type follower struct {
	assembler
	mirror       *Mirror
	options      MirrorOptions
	subscription *subscription

	peak    int // The most objects that the mirror has held.
	proving number.Revision
	// stopProof withdraws the request to prove that revision complete.
	stopProof context.CancelFunc
	proofs    sync.WaitGroup
}

func newFollower(m *Mirror, options MirrorOptions) *follower {
	watch := WatchOptions{
		Order:        RevisionOrder,
		MetadataOnly: options.MetadataOnly,
		OnRetry: func(err error) {
			m.locked(func() { m.health.connection = "disconnected: " + err.Error() })
		},
	}
	if options.From != nil {
		watch.Start = FromCursor(options.From.Cursor)
	}
	return &follower{
		assembler:    assembler{store: newStore(options.Indexes), loading: true},
		mirror:       m,
		options:      options,
		subscription: m.client.subscribe(m.selections, watch),
		stopProof:    func() {},
	}
}

func (f *follower) run(ctx context.Context) error {
	defer f.proofs.Wait()
	defer f.mirror.cancel(nil)
	if from := f.options.From; from != nil && (from.Cursor == "" || from.Continue != "") {
		return errorf(codes.InvalidArgument, "MirrorOptions.From is not a whole list")
	}
	for {
		response, err := f.subscription.receive(ctx)
		if err != nil {
			return err
		}
		if len(response.Resources) > 0 {
			if err := f.opened(response.Resources); err != nil {
				return err
			}
		}
		for _, event := range response.Events {
			f.handle(decodeEvent(event))
		}
		f.pause()
		f.publish()
		f.prove(ctx, f.held())
		f.waitForQueues(ctx)
	}
}

func (f *follower) opened(resources []*muxdv1.Resource) error {
	m := f.mirror
	if len(resources) != len(m.selections) {
		return errorf(codes.Internal, "got %d resources for %d selections", len(resources), len(m.selections))
	}
	names := map[string]string{}
	for i, resource := range resources {
		names[resource.Name], names[m.selections[i].Resource] = resource.Name, resource.Name
	}
	for name, index := range f.options.Indexes {
		if names[index.Resource] == "" {
			return errorf(codes.InvalidArgument, "index %q is of %q, which the mirror does not hold", name, index.Resource)
		}
	}
	f.store.names = names
	m.replica.Store(f.subscription.stream.replica)
	m.locked(m.health.connected)

	if from := f.options.From; from != nil {
		f.options.From, f.snapshot = nil, from.Objects
		f.add(Event{Type: Synced, Object: Object{Revision: from.Revision, WideRevision: from.WideRevision}})
	}
	return nil
}

func (f *follower) handle(event Event) {
	f.add(event)
	if event.Type == Reset || event.Type == Status {
		f.mirror.locked(func() { f.mirror.health.observe(event) })
	}
}

func (f *follower) publish() {
	if !f.moved {
		return
	}
	f.moved = false
	m := f.mirror
	snapshot, changes := f.store.commit()
	f.peak = max(f.peak, snapshot.Len())
	m.locked(func() {
		// Under one lock, so that a new queue finds each key in the snapshot or in the changes.
		m.snapshot.Store(snapshot)
		if !f.loading {
			m.health.snapshot = ""
		}
		for _, queue := range m.queues {
			queue.addChanges(changes)
		}
	})
	if len(changes) > 0 {
		for _, handler := range f.options.Handlers {
			handler(snapshot, changes)
		}
	}
	m.locked(func() {
		m.handled = snapshot
		close(m.stepped)
		m.stepped = make(chan struct{})
	})
}

// prove asks for the bookmark that ends a held revision, since a quiet stream may never send one.
func (f *follower) prove(ctx context.Context, revision number.Revision) {
	if revision == f.proving {
		return
	}
	f.stopProof()
	if f.proving = revision; revision.IsZero() {
		return
	}
	ctx, f.stopProof = context.WithCancel(ctx)
	start(&f.proofs, func() {
		// If muxd refuses, the next event still ends the revision.
		_ = f.mirror.demand(ctx, revision)
	})
}

// waitForQueues stops the mirror while a queue is overfull. Objects that come and go would
// otherwise add keys for ever, and dropping those would hide deletions.
func (f *follower) waitForQueues(ctx context.Context) {
	m := f.mirror
	var queues []*Queue
	m.locked(func() { queues = slices.Clone(m.queues) })
	// One reset can replace every object, and that alone must never stop the mirror.
	limit := 2*f.peak + spareKeys
	for _, queue := range queues {
		if queue.Len() > limit {
			m.locked(func() { m.health.queue = "paused until a full queue is read" })
			queue.waitUntilWithin(ctx, limit)
			m.locked(func() { m.health.queue = "" })
		}
	}
}
