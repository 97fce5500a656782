package muxd

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	firstDelay = 100 * time.Millisecond
	maxDelay   = 3 * time.Second
)

// backoff is a delay that doubles with each use. The zero value starts at firstDelay.
type backoff struct{ limit time.Duration }

// next has jitter, so that the clients of a restarted daemon do not all return together.
func (b *backoff) next() time.Duration {
	b.limit = min(max(2*b.limit, firstDelay), maxDelay)
	return b.limit/2 + rand.N(b.limit/2)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ended(ctx)
	}
}
