// Command informer runs a stock client-go informer on the Applications of a namespace. It prints
// a line of JSON for each request and each change.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"net/http"
	"os"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

var stdout = log.New(os.Stdout, "", 0)

func report(fields map[string]any) {
	line, _ := json.Marshal(fields)
	stdout.Printf("%s", line)
}

func reportChange(event string, obj any) {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		event, obj = "vanish", tombstone.Obj
	}
	report(map[string]any{"event": event, "object": obj})
}

type reporting struct{ http.RoundTripper }

func (r reporting) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.RoundTripper.RoundTrip(request)
	if err == nil {
		report(map[string]any{"event": "request", "query": request.URL.RawQuery, "status": response.StatusCode})
	}
	return response, err
}

func main() {
	// Not a kubeconfig, whose token would not be sent to the tests' plain HTTP proxy.
	config := &rest.Config{WrapTransport: func(next http.RoundTripper) http.RoundTripper { return reporting{next} }}
	flag.StringVar(&config.Host, "server", "", "the API server's URL")
	flag.StringVar(&config.BearerToken, "token", "", "the bearer token")
	namespace := flag.String("namespace", "", "the namespace to follow")
	flag.Parse()
	if config.Host == "" {
		log.Fatal("-server is required")
	}

	resource := schema.GroupVersionResource{Group: "apps.example", Version: "v1", Resource: "applications"}
	client := dynamic.NewForConfigOrDie(config).Resource(resource).Namespace(*namespace)
	informer := cache.NewSharedInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return client.List(ctx, options)
		},
		WatchFuncWithContext: client.Watch,
	}, &unstructured.Unstructured{}, 0)
	handler, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { reportChange("add", obj) },
		UpdateFunc: func(_, obj any) { reportChange("update", obj) },
		DeleteFunc: func(obj any) { reportChange("delete", obj) },
	})
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		<-handler.HasSyncedChecker().Done()
		report(map[string]any{"event": "synced"})
	}()
	informer.RunWithContext(context.Background())
}
