package viewrest

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	muxd "muxd.example/go"
)

// Watch follows the view. It ends with 410 where it cannot go on without a gap, and with 503 if
// muxd goes away. It has no buffer: a caller that stops reading only keeps its place in muxd.
func (s *Storage[P, O]) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	start, err := s.start(ctx, options)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	connected, disconnect := context.WithCancelCause(ctx)
	source := s.Worker.Client.Watch(connected, s.selections(ctx, options), muxd.WatchOptions{
		Start:           start,
		IncludePrevious: s.Visible != nil,
		// Waiting for muxd would hide the outage, and a restarted one resets the watch anyway.
		OnRetry: disconnect,
	})
	if _, err := source.Resources(); err != nil {
		stop()
		return nil, translate(err)
	}

	w := &watcher{results: make(chan watch.Event), stop: stop}
	go func() {
		defer close(w.results)
		defer stop()
		defer source.Close()
		for {
			event, err := s.next(ctx, source, options)
			if err != nil {
				event = watch.Event{Type: watch.Error, Object: &err.ErrStatus}
			}
			if !w.send(ctx, event) || err != nil {
				return
			}
		}
	}()
	return w, nil
}

// start reads before watching, since a read fails on an unbuilt view where a watch would wait.
func (s *Storage[P, O]) start(ctx context.Context, options *internalversion.ListOptions) (muxd.Start, error) {
	consistency, revision, err := notOlderThan(options.ResourceVersion)
	if err != nil {
		return muxd.Start{}, err
	}
	snapshot := revision == 0
	if options.SendInitialEvents != nil {
		snapshot = *options.SendInitialEvents
	}
	resuming := revision != 0 && !snapshot
	if resuming {
		consistency = muxd.AnyRevision()
	}
	probe := muxd.ListOptions{Consistency: consistency, MetadataOnly: true, Limit: 1}
	listing, err := s.Worker.Client.List(ctx, muxd.Select("", s.Worker.View.Name()), probe)
	switch {
	case err != nil:
		return muxd.Start{}, translateAtLeast(err)
	case resuming:
		return muxd.FromRevision(revision), nil
	case snapshot:
		return muxd.FromSnapshot(listing.Revision), nil
	}
	return muxd.FromRevision(listing.Revision), nil
}

// next waits for something that this caller should be sent.
func (s *Storage[P, O]) next(ctx context.Context, source *muxd.Watch, options *internalversion.ListOptions) (watch.Event, *apierrors.StatusError) {
	for {
		event, err := source.Next()
		if err != nil {
			return watch.Event{}, translate(err)
		}
		switch event.Type {
		case muxd.Added, muxd.Modified, muxd.Deleted:
			if kind, data := s.asSeen(ctx, event); kind != "" {
				object, err := s.decode(data, event.Revision)
				if err != nil {
					return watch.Event{}, translate(err)
				}
				return watch.Event{Type: kind, Object: object}, nil
			}
		case muxd.Synced, muxd.Bookmark:
			if options.AllowWatchBookmarks {
				object := s.present(new(O), event.Revision)
				if event.Type == muxd.Synced && options.SendInitialEvents != nil {
					object.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
				}
				return watch.Event{Type: watch.Bookmark, Object: object}, nil
			}
		case muxd.Reset:
			// Ending here is also what keeps a second snapshot, and its end, from being sent.
			return watch.Event{}, apierrors.NewResourceExpired(fmt.Sprintf("the watch cannot continue (%s): %s", event.Reason, event.Message))
		}
	}
}

// asSeen returns a change as this caller sees it, or no type if they do not.
func (s *Storage[P, O]) asSeen(ctx context.Context, event muxd.Event) (watch.EventType, []byte) {
	now := s.sees(ctx, event.Audience)
	before := now
	if event.Type == muxd.Modified {
		before = s.sees(ctx, event.PreviousAudience)
	}
	switch {
	case now && before:
		return watch.EventType(event.Type), event.JSON
	case now:
		return watch.Added, event.JSON
	case before:
		return watch.Deleted, event.Previous // The new state is no longer theirs to read.
	}
	return "", nil
}

type watcher struct {
	results chan watch.Event
	stop    context.CancelFunc
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.results }

func (w *watcher) Stop() { w.stop() }

func (w *watcher) send(ctx context.Context, event watch.Event) bool {
	if ctx.Err() != nil { // A timeout is a clean end, not the error that it caused.
		return false
	}
	select {
	case w.results <- event:
		return true
	case <-ctx.Done():
		return false
	}
}
