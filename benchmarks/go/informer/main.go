// Command informer fills a client-go informer with the Pods of a server. It prints how many it
// holds and its live heap, and stays until its input closes, so that its memory can be read.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"io"
	"log"
	"os"
	"runtime"
	"runtime/debug"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

func main() {
	server := flag.String("server", "", "the API server's URL")
	flag.Parse()
	if *server == "" {
		log.Fatal("-server is required") // client-go would try localhost.
	}
	client, err := typedcorev1.NewForConfig(&rest.Config{Host: *server, QPS: -1})
	if err != nil {
		log.Fatal(err)
	}
	pods := cache.NewListWatchFromClient(client.RESTClient(), "pods", "", fields.Everything())
	informer := cache.NewSharedInformer(pods, &corev1.Pod{}, 0)
	go informer.RunWithContext(context.Background())
	<-informer.HasSyncedChecker().Done()

	debug.FreeOSMemory() // Shows the informer at its smallest.
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	result := map[string]any{"objects": len(informer.GetStore().ListKeys()), "heap": memory.HeapAlloc}
	if err := json.NewEncoder(os.Stdout).Encode(result); err != nil {
		log.Fatal(err)
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
}
