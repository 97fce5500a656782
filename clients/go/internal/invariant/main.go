// Command invariant checks, for each new ConfigMap, that the Secret it names is known: once with a
// mirror, and once with two stock informers on the API server itself.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	muxd "muxd.example/go"
)

func main() {
	server := flag.String("server", "", "muxd's gRPC address")
	upstream := flag.String("upstream", "", "the API server's URL")
	token := flag.String("token", "", "a token for the API server")
	namespace := flag.String("namespace", "", "the namespace to follow")
	flag.Parse()
	if *upstream == "" {
		log.Fatal("-upstream is required")
	}

	ctx := context.Background()
	startMirror(ctx, *server, *namespace)
	startInformers(ctx, &rest.Config{Host: *upstream, BearerToken: *token}, *namespace)
	fmt.Println("synced")
	select {}
}

func startMirror(ctx context.Context, server, namespace string) {
	client, err := muxd.NewClient(muxd.Config{Servers: []string{server}})
	check(err)
	inspect := func(snapshot *muxd.Snapshot, changes []muxd.Change) {
		for _, change := range changes {
			if change.Resource == "configmaps" {
				cm, err := muxd.Decode[corev1.ConfigMap](change.Object)
				check(err)
				_, err = snapshot.Get("secrets", namespace, cm.Data["secret"])
				report("mirror", cm, err == nil)
			}
		}
	}
	options := muxd.MirrorOptions{Handlers: []muxd.Handler{inspect}}
	check(client.Mirror(ctx, muxd.Select(namespace, "configmaps", "secrets"), options).WaitSynced(ctx))
}

func startInformers(ctx context.Context, config *rest.Config, namespace string) {
	core, err := typedcorev1.NewForConfig(config)
	check(err)
	source := func(resource string) cache.ListerWatcher {
		return cache.NewListWatchFromClient(core.RESTClient(), resource, namespace, fields.Everything())
	}
	secrets := cache.NewSharedInformer(source("secrets"), &corev1.Secret{}, 0)
	configMaps := cache.NewSharedInformer(source("configmaps"), &corev1.ConfigMap{}, 0)
	_, err = configMaps.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(obj any) {
		cm := obj.(*corev1.ConfigMap)
		_, found, err := secrets.GetStore().GetByKey(namespace + "/" + cm.Data["secret"])
		check(err)
		report("informers", cm, found)
	}})
	check(err)
	go secrets.RunWithContext(ctx)
	go configMaps.RunWithContext(ctx)
	cache.WaitForCacheSync(ctx.Done(), secrets.HasSynced, configMaps.HasSynced)
}

func report(observer string, cm *corev1.ConfigMap, found bool) {
	verdict := "broken"
	if found {
		verdict = "whole"
	}
	fmt.Println(observer, verdict, cm.Name)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
