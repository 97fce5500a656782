package viewrest

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	muxd "muxd.example/go"
)

// Watch follows the view. It ends with 410 where it cannot go on without a gap, and with 503 if
// muxd goes away. It has no buffer: a caller that stops reading only keeps its place in muxd.
func (s *Storage[P, O]) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	return s.watch(ctx, options, muxd.Consistency{}, func(err *apierrors.StatusError) *apierrors.StatusError { return err })
}

// watch lets interrupted reword each failure that the caller could resume after.
func (s *Storage[P, O]) watch(ctx context.Context, options *internalversion.ListOptions, unset muxd.Consistency, interrupted func(*apierrors.StatusError) *apierrors.StatusError) (watch.Interface, error) {
	consistency, at, err := notOlderThan(options.ResourceVersion, unset)
	if err != nil {
		return nil, err
	}
	snapshot := ptr.Deref(options.SendInitialEvents, at == "")
	resumable := at != "" && !snapshot
	failure := func(err *apierrors.StatusError) *apierrors.StatusError {
		if resumable {
			return interrupted(err)
		}
		return err
	}

	// A read fails on an unbuilt view, where a watch would wait.
	if resumable {
		consistency = muxd.AnyRevision()
	}
	reached, err := s.Worker.Reach(ctx, consistency)
	if err != nil {
		return nil, failure(translateAtLeast(err))
	}
	start := muxd.FromVersion(cmp.Or(at, reached))
	if snapshot {
		start = muxd.FromSnapshotVersion(reached)
	}

	ctx, stop := context.WithCancel(ctx)
	connected, disconnect := context.WithCancelCause(ctx)
	source := s.Worker.Client.Watch(connected, s.selections(ctx, options), muxd.WatchOptions{
		Start:           start,
		IncludePrevious: s.Visible != nil,
		// Waiting for muxd would hide the outage, and keep the caller from another replica.
		OnRetry: disconnect,
	})
	if _, err := source.Resources(); err != nil {
		stop()
		return nil, failure(translate(err))
	}

	w := &watcher{results: make(chan watch.Event), stop: stop}
	go func() {
		defer close(w.results)
		defer stop()
		defer source.Close()
		for {
			event, err := s.next(ctx, source, options)
			if err != nil {
				event = watch.Event{Type: watch.Error, Object: &failure(err).ErrStatus}
			}
			// The objects of a snapshot are not in order, but a bookmark comes after all of them.
			resumable = resumable || event.Type == watch.Bookmark
			if !w.send(ctx, event) || err != nil {
				return
			}
		}
	}()
	return w, nil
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
				object, err := s.decode(data, event.ResourceVersion())
				if err != nil {
					return watch.Event{}, translate(err)
				}
				return watch.Event{Type: kind, Object: object}, nil
			}
		case muxd.Synced, muxd.Bookmark:
			if options.AllowWatchBookmarks {
				object := s.present(new(O), event.ResourceVersion())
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
