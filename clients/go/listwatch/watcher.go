package listwatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	muxd "muxd.example/go"
	"muxd.example/go/internal/number"
)

// WatchWithContext returns once muxd has accepted the watch, which then survives broken
// connections. If muxd cannot continue it without a gap, it ends with 410 Expired.
func (lw *ListWatch) WatchWithContext(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	selections, revision, err := lw.parse(options)
	if err != nil {
		return nil, err
	}
	start, err := lw.start(ctx, selections, revision, options)
	if err != nil {
		return nil, err
	}

	w := &watcher{lw: lw, options: options, results: make(chan watch.Event)}
	if seconds := options.TimeoutSeconds; seconds != nil && *seconds > 0 {
		ctx, w.stop = context.WithTimeout(ctx, time.Duration(min(*seconds, 1<<30))*time.Second)
	} else {
		ctx, w.stop = context.WithCancel(ctx)
	}
	w.source = lw.client.Watch(ctx, selections, muxd.WatchOptions{
		Start:        start,
		Order:        muxd.RevisionOrder,
		MetadataOnly: lw.metadataOnly,
		OnRetry: func(err error) {
			utilruntime.HandleErrorWithContext(ctx, err, "Reconnecting to muxd", "resource", lw.selection.Resource)
		},
	})
	resources, err := w.source.Resources()
	if err != nil {
		w.stop()
		return nil, err
	}
	if len(resources) > 0 {
		w.kind = resources[0].GroupVersionKind
	}
	go w.run(ctx)
	return w, nil
}

func (lw *ListWatch) start(ctx context.Context, selections []muxd.Selection, revision number.Revision, options metav1.ListOptions) (muxd.Start, error) {
	snapshot, version := revision.IsZero(), revision.String()
	if options.SendInitialEvents != nil {
		snapshot = *options.SendInitialEvents
	}
	// No resourceVersion means the latest, which is later than whatever muxd happens to hold.
	if options.ResourceVersion == "" || revision.IsZero() && !snapshot {
		var err error
		if version, err = lw.client.ProgressVersion(ctx, selections, ""); err != nil {
			return muxd.Start{}, err
		}
	}
	if snapshot {
		return muxd.FromSnapshotVersion(version), nil
	}
	return muxd.FromVersion(version), nil
}

// watcher has no buffer, so a consumer that stops reading holds back muxd itself.
type watcher struct {
	lw      *ListWatch
	options metav1.ListOptions
	source  *muxd.Watch
	kind    schema.GroupVersionKind
	results chan watch.Event
	stop    context.CancelFunc
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.results }

func (w *watcher) Stop() { w.stop() }

func (w *watcher) run(ctx context.Context) {
	defer close(w.results)
	defer w.stop()
	defer w.source.Close()
	if err := w.relay(ctx); ctx.Err() == nil {
		var known apierrors.APIStatus
		if !errors.As(err, &known) {
			known = apierrors.NewInternalError(err)
		}
		w.send(ctx, watch.Event{Type: watch.Error, Object: ptr.To(known.Status())})
	}
}

func (w *watcher) relay(ctx context.Context) error {
	for {
		event, err := w.source.Next()
		if err != nil {
			return err
		}
		switch event.Type {
		case muxd.Added, muxd.Modified, muxd.Deleted:
			object, err := w.lw.decode(&event.Object)
			if err != nil {
				return err
			}
			w.send(ctx, watch.Event{Type: watch.EventType(event.Type), Object: object})
		case muxd.Synced, muxd.Bookmark:
			if err := w.bookmark(ctx, event); err != nil {
				return err
			}
		case muxd.Reset:
			return apierrors.NewResourceExpired(fmt.Sprintf("muxd reset the watch (%s): %s", event.Reason, event.Message))
		case muxd.Status:
			if event.State != muxd.SourceLive { // watch.Interface has no way to say this.
				utilruntime.HandleErrorWithContext(ctx, errors.New(event.Message), "muxd's source is in trouble", "state", event.State)
			}
		}
	}
}

func (w *watcher) bookmark(ctx context.Context, event muxd.Event) error {
	if !w.options.AllowWatchBookmarks {
		return nil
	}
	// A reflector ignores bookmarks of the wrong kind, and the resource was not installed at first.
	if w.kind.Kind == "" {
		options := muxd.ListOptions{Consistency: muxd.AnyRevision(), MetadataOnly: true, Limit: 1}
		listing, err := w.lw.client.List(ctx, []muxd.Selection{w.lw.selection}, options)
		if err != nil {
			return err
		}
		w.kind = listing.Resources[0].GroupVersionKind
	}
	object := w.lw.empty()
	object.GetObjectKind().SetGroupVersionKind(w.kind)
	object.SetResourceVersion(event.ResourceVersion())
	if event.Type == muxd.Synced {
		object.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
	}
	w.send(ctx, watch.Event{Type: watch.Bookmark, Object: object})
	return nil
}

func (w *watcher) send(ctx context.Context, event watch.Event) {
	select {
	case w.results <- event:
	case <-ctx.Done():
	}
}
