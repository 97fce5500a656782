package muxd

import (
	"context"
	"sync"
	"time"

	"muxd.example/go/internal/number"
	"muxd.example/go/muxdv1"
)

// A write to a mirrored object usually arrives within this time, and then needs no proof.
const arrivalGrace = 25 * time.Millisecond

// WaitSynced returns once the mirror has its first snapshot, and the handlers have seen it.
func (m *Mirror) WaitSynced(ctx context.Context) error { return m.await(ctx, number.Revision{}) }

// WaitFor returns once the mirror and its handlers have reached a revision. Pass that of your own
// write, to any resource in the same etcd, and later reads reflect it.
func (m *Mirror) WaitFor(ctx context.Context, revision uint64) error {
	return m.waitFor(ctx, number.Revision{Narrow: revision})
}

// WaitForVersion is WaitFor for a resourceVersion.
func (m *Mirror) WaitForVersion(ctx context.Context, resourceVersion string) error {
	revision, err := parseVersion(resourceVersion)
	if err != nil {
		return err
	}
	return m.waitFor(ctx, revision)
}

func (m *Mirror) waitFor(ctx context.Context, revision number.Revision) error {
	if err := m.WaitSynced(ctx); err != nil {
		return err
	}
	var proof sync.WaitGroup
	defer proof.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	start(&proof, func() { cancel(m.demand(ctx, revision)) })
	return m.await(ctx, revision)
}

func (m *Mirror) await(ctx context.Context, revision number.Revision) error {
	for {
		m.mu.Lock()
		handled, stepped, err := m.handled, m.stepped, m.err
		m.mu.Unlock()
		switch {
		case handled.names != nil && !handled.revision.Before(revision):
			return nil
		case err != nil:
			return err
		case ctx.Err() != nil:
			failure := *ended(ctx)
			if reason, stale := m.Stale(); stale {
				failure.Message += ": " + reason
			}
			return &failure
		}
		select {
		case <-stepped:
		case <-m.done:
		case <-ctx.Done():
		}
	}
}

// demand asks for a bookmark at a revision until ctx ends or muxd refuses. Asking once would not
// do: the bookmark is owed to one stream, and is lost with it.
func (m *Mirror) demand(ctx context.Context, revision number.Revision) error {
	request := progressRequest(m.selections, revision)
	var delays backoff
	for delay := arrivalGrace; ; delay = delays.next() {
		if err := sleep(ctx, delay); err != nil {
			return err
		}
		_, err := callReplica(ctx, m.client, m.replica.Load(), muxdv1.MuxdServiceClient.Progress, request)
		if err != nil && !IsRetryable(err) {
			return err
		}
	}
}
