// Command informer runs one client-go informer on the ConfigMaps of a namespace, until its
// standard input closes. It prints a line of JSON for each thing that happens.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

func main() {
	kubeconfig := flag.String("kubeconfig", "", "the kubeconfig; no other is looked for")
	client := flag.String("client", "typed", "typed, dynamic or metadata")
	namespace := flag.String("namespace", "", "the namespace to follow")
	flag.Parse()

	ctx, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	if err := run(ctx, *kubeconfig, *client, *namespace); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, kubeconfig, client, namespace string) error {
	// The usual loaders fall back to the cluster that the process runs in.
	file, err := clientcmd.LoadFromFile(kubeconfig)
	if err != nil {
		return err
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return err
	}
	config.Wrap(reportRequests)

	informer, err := newInformer(config, client, namespace)
	if err != nil {
		return err
	}
	handler, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { reportChange("add", obj) },
		UpdateFunc: func(_, obj any) { reportChange("update", obj) },
		DeleteFunc: func(obj any) { reportChange("delete", obj) },
	})
	if err != nil {
		return err
	}

	started := time.Now()
	go informer.RunWithContext(ctx)
	select {
	case <-handler.HasSyncedChecker().Done():
		report("synced", fields{"seconds": time.Since(started).Seconds()})
	case <-ctx.Done():
	}
	<-ctx.Done()
	return nil
}

func reportChange(event string, obj any) {
	// A deletion that only a relist revealed. Tests must not mistake it for one that was watched.
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		event, obj = "vanish", tombstone.Obj
	}
	object, err := meta.Accessor(obj)
	if err != nil {
		log.Fatal(err)
	}
	report(event, fields{
		"name":     object.GetName(),
		"revision": object.GetResourceVersion(),
		"goType":   fmt.Sprintf("%T", obj),
		"object":   obj,
	})
}
