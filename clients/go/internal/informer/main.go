// Command informer feeds a stock informer from package listwatch, and prints what happens to it.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	muxd "muxd.example/go"
	"muxd.example/go/listwatch"
)

var _ cache.ListerWatcherWithContext = (*listwatch.ListWatch)(nil)

func main() {
	server := flag.String("server", "", "muxd's gRPC address")
	form := flag.String("form", "typed", "typed, unstructured or metadata")
	resource := flag.String("resource", "configmaps", "another needs the form metadata")
	flag.Parse()

	client, err := muxd.NewClient(muxd.Config{Servers: []string{*server}})
	if err != nil {
		log.Fatal(err)
	}
	selection := muxd.Selection{Resource: *resource}
	var source *listwatch.ListWatch
	var example runtime.Object
	switch *form {
	case "typed":
		source, example = listwatch.New[corev1.ConfigMap](client, selection), &corev1.ConfigMap{}
	case "metadata":
		source, example = listwatch.New[metav1.PartialObjectMetadata](client, selection), &metav1.PartialObjectMetadata{}
	case "unstructured":
		source, example = listwatch.New[unstructured.Unstructured](client, selection), &unstructured.Unstructured{}
		// The reflector then checks the kind of every event, bookmarks included.
		example.GetObjectKind().SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"))
	default:
		log.Fatalf("unknown form %q", *form)
	}

	informer := cache.NewSharedInformer(reporting{source}, example, 0)
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { report("add", obj) },
		UpdateFunc: func(_, obj any) { report("update", obj) },
		DeleteFunc: func(obj any) { report("delete", obj) },
	})
	if err != nil {
		log.Fatal(err)
	}
	informer.RunWithContext(context.Background())
}

func report(event string, obj any) {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		event, obj = "vanish", tombstone.Obj
	}
	object := obj.(metav1.Object)
	fmt.Println(event, object.GetName(), object.GetResourceVersion())
}

// reporting prints each list, so that a test can tell how the informer got its state.
type reporting struct{ *listwatch.ListWatch }

func (r reporting) ListWithContext(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	fmt.Printf("list match=%s\n", options.ResourceVersionMatch)
	return r.ListWatch.ListWithContext(ctx, options)
}
