// Command tour runs the snippets of docs/go.md. The namespace "default" must hold a ConfigMap
// "app", labelled tier=web, whose data.secret names a Secret.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	muxd "muxd.example/go"
	"muxd.example/go/listwatch"
)

func main() {
	server := flag.String("server", "", "muxd's gRPC address")
	written := flag.Uint64("written", 0, "the revision of a write")
	flag.Parse()

	ctx := context.Background()
	headline(ctx, *server)
	client, err := muxd.NewClient(muxd.Config{Servers: []string{*server}})
	check(err)
	defer client.Close()
	check(handlers(ctx, client, *written))
	check(list(ctx, client))
	cursor, err := resume(ctx, client, "")
	check(err)
	fmt.Println("has a cursor:", cursor != "")
	informer(ctx, client)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func headline(ctx context.Context, server string) {
	client, err := muxd.NewClient(muxd.Config{Servers: []string{server}})
	check(err)
	defer client.Close()
	mirror := client.Mirror(ctx, muxd.Select("default", "configmaps", "secrets"), muxd.MirrorOptions{})
	check(mirror.WaitSynced(ctx))

	snapshot := mirror.Snapshot() // Both reads are at one revision.
	app, err := muxd.Get[corev1.ConfigMap](snapshot, "configmaps", "default", "app")
	check(err)
	secret, err := muxd.Get[corev1.Secret](snapshot, "secrets", "default", app.Data["secret"])
	check(err)
	fmt.Println(app.Name, "uses", secret.Name)
}

func handlers(ctx context.Context, client *muxd.Client, written uint64) error {
	report := func(_ *muxd.Snapshot, changes []muxd.Change) {
		for _, change := range changes {
			fmt.Println(change.Type, change.Key)
		}
	}
	web := muxd.Selection{Resource: "cm", Labels: labels.SelectorFromSet(labels.Set{"tier": "web"})}
	mirror := client.Mirror(ctx, []muxd.Selection{web}, muxd.MirrorOptions{Handlers: []muxd.Handler{report}})
	defer mirror.Close()
	if err := mirror.WaitFor(ctx, written); err != nil {
		return err
	}
	fmt.Println("has the write:", mirror.Snapshot().Revision() >= written)
	return nil
}

func list(ctx context.Context, client *muxd.Client) error {
	listing, err := client.List(ctx, muxd.Select("default", "configmaps", "secrets"), muxd.ListOptions{})
	if err != nil {
		return err
	}
	objects, err := muxd.DecodeAll[unstructured.Unstructured](listing.Objects)
	for _, object := range objects {
		fmt.Println(object.GetKind(), object.GetName())
	}
	return err
}

func resume(ctx context.Context, client *muxd.Client, saved string) (string, error) {
	options := muxd.WatchOptions{Start: muxd.FromCursor(saved)} // Empty at first: a snapshot.
	watch := client.Watch(ctx, muxd.Select("default", "secrets"), options)
	defer watch.Close()
	for event, err := range watch.Events() {
		if err != nil {
			return saved, err
		}
		fmt.Println(event.Type, event.Key)
		saved = watch.Cursor()
		if event.Type == muxd.Synced {
			break
		}
	}
	return saved, nil
}

func informer(ctx context.Context, client *muxd.Client) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	source := listwatch.New[corev1.Secret](client, muxd.Selection{Resource: "secrets"})
	informer := cache.NewSharedInformer(source, &corev1.Secret{}, 0)
	go informer.RunWithContext(ctx)
	cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
	fmt.Println("informer has", informer.GetStore().ListKeys())
}
