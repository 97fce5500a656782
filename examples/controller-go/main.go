// Command controller-go reports whether each ConfigMap's Secret exists. A ConfigMap names its
// Secret in data.secret.
//
//	go run . -server 127.0.0.1:7070 -namespace default
//
// With two informers, "missing" might only mean that the Secret's watch is behind. With a mirror,
// it means that the cluster really was in that state.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	muxd "muxd.example/go"
)

func main() {
	server := flag.String("server", "", "muxd's gRPC address: host:port or unix:PATH")
	namespace := flag.String("namespace", "", "the namespace to follow; all, if empty")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *server, *namespace); ctx.Err() == nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, server, namespace string) error {
	client, err := muxd.NewClient(muxd.Config{Servers: []string{server}})
	if err != nil {
		return err
	}
	defer client.Close()

	bySecret := muxd.IndexBy("configmaps", func(cm *corev1.ConfigMap) []string {
		return []string{cm.Namespace + "/" + cm.Data["secret"]}
	})
	mirror := client.Mirror(ctx, muxd.Select(namespace, "configmaps", "secrets"), muxd.MirrorOptions{
		Indexes: map[string]muxd.Index{"secret": bySecret},
	})

	queue := mirror.Queue()
	for {
		key, err := queue.Next(ctx)
		if err != nil {
			return err
		}
		if key.Resource == "secrets" {
			err = requeueUsers(mirror.Snapshot(), key, queue)
		} else {
			err = reconcile(mirror.Snapshot(), key)
		}
		if err != nil {
			log.Print(err)
		}
	}
}

func requeueUsers(snapshot *muxd.Snapshot, secret muxd.Key, queue *muxd.Queue) error {
	users, err := snapshot.ByIndex("secret", secret.Namespace+"/"+secret.Name)
	for _, user := range users {
		queue.Add(user.Key)
	}
	return err
}

func reconcile(snapshot *muxd.Snapshot, key muxd.Key) error {
	cm, err := muxd.Get[corev1.ConfigMap](snapshot, "configmaps", key.Namespace, key.Name)
	if apierrors.IsNotFound(err) {
		fmt.Printf("%s: deleted\n", key)
		return nil
	}
	if err != nil || cm.Data["secret"] == "" {
		return err
	}

	switch _, err := snapshot.Get("secrets", cm.Namespace, cm.Data["secret"]); {
	case err == nil:
		fmt.Printf("%s: ready\n", key)
	case apierrors.IsNotFound(err):
		fmt.Printf("%s: secret %s is missing\n", key, cm.Data["secret"])
	default:
		return err
	}
	return nil
}
