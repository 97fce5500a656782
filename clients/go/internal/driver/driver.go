package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"sync"
	"time"

	muxd "muxd.example/go"
)

type command struct {
	Op         string
	Servers    []string
	CAFile     string `json:"ca_file"`
	ServerName string `json:"server_name"`
	TokenFile  string `json:"token_file"`
	Resources  []string
	Namespace  string
	Cursor     string
	Count      int
	Revision   uint64
	Timeout    float64
}

type driver struct {
	client *muxd.Client
	watch  *muxd.Watch
	mirror *muxd.Mirror

	mu      sync.Mutex
	changes []fields
}

func (d *driver) run(c command) (fields, error) {
	ctx := context.Background()
	selections := muxd.Select(c.Namespace, c.Resources...)
	limited := ctx
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, time.Duration(c.Timeout*float64(time.Second)))
		defer cancel()
	}

	switch c.Op {
	case "connect":
		return fields{}, d.connect(c)
	case "watch":
		if d.watch != nil {
			d.watch.Close()
		}
		d.watch = d.client.Watch(ctx, selections, muxd.WatchOptions{Start: muxd.FromCursor(c.Cursor)})
		return fields{}, nil
	case "read":
		return d.read(c.Count)
	case "list":
		listing, err := d.client.List(limited, selections, muxd.ListOptions{})
		if err != nil {
			return nil, err
		}
		return describeAll(listing.Revision, listing.Objects), nil
	case "mirror":
		if d.mirror != nil {
			d.mirror.Close()
		}
		d.takeChanges()
		d.mirror = d.client.Mirror(ctx, selections, muxd.MirrorOptions{Handlers: []muxd.Handler{d.record}})
		return fields{}, nil
	case "wait_synced":
		return fields{}, d.mirror.WaitSynced(limited)
	case "wait_for":
		return fields{}, d.mirror.WaitFor(limited, c.Revision)
	case "dump":
		snapshot := d.mirror.Snapshot()
		return describeAll(snapshot.Revision(), slices.Collect(snapshot.All())), nil
	case "changes":
		return fields{"changes": d.takeChanges()}, nil
	case "staleness":
		reason, stale := d.mirror.Stale()
		return fields{"stale": stale, "reason": reason}, nil
	}
	return nil, fmt.Errorf("unknown op %q", c.Op)
}

func (d *driver) connect(c command) (err error) {
	d.close()
	config := muxd.Config{Servers: c.Servers, CAFile: c.CAFile, TokenFile: c.TokenFile}
	if c.CAFile != "" {
		config.TLS = &tls.Config{ServerName: c.ServerName}
	}
	d.client, err = muxd.NewClient(config)
	return err
}

func (d *driver) close() {
	if d.client != nil {
		d.client.Close()
	}
}

func (d *driver) read(count int) (fields, error) {
	events := []fields{}
	for len(events) < count {
		event, err := d.watch.Next()
		if err != nil {
			return nil, err
		}
		if event.Type != muxd.Bookmark {
			f := describe(&event.Object)
			f["type"], f["cursor"], f["reason"], f["state"] = event.Type, event.Cursor, event.Reason, event.State
			events = append(events, f)
		}
	}
	return fields{"events": events, "cursor": d.watch.Cursor()}, nil
}

func (d *driver) record(_ *muxd.Snapshot, changes []muxd.Change) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, change := range changes {
		f := describe(change.Object)
		f["type"] = change.Type
		d.changes = append(d.changes, f)
	}
}

func (d *driver) takeChanges() []fields {
	d.mu.Lock()
	defer d.mu.Unlock()
	changes := d.changes
	d.changes = []fields{}
	return changes
}

func describe(o *muxd.Object) fields {
	return fields{
		"resource": o.Resource, "namespace": o.Namespace, "name": o.Name,
		"uid": o.UID, "revision": o.Revision, "size": len(o.JSON),
	}
}

func describeAll(revision uint64, objects []*muxd.Object) fields {
	described := make([]fields, len(objects))
	for i, object := range objects {
		described[i] = describe(object)
	}
	return fields{"revision": revision, "objects": described}
}
