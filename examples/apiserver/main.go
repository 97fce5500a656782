// Command apiserver is an aggregated API server whose resources are all views, with muxd as its
// sidecar.
package main

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	muxd "muxd.example/go"
	"muxd.example/go/viewrest"
)

type flags struct {
	serving                 *options.SecureServingOptionsWithLoopback
	muxd, kubeconfig, reads string
	shutdownDelay           time.Duration
}

var reads = map[string]viewrest.Reads{"fresh": viewrest.Fresh, "cached": viewrest.Cached, "own-writes": viewrest.AfterOwnWrites}

func main() {
	f := flags{serving: options.NewSecureServingOptions().WithLoopback()}
	f.serving.BindPort = 0
	f.serving.AddFlags(pflag.CommandLine)
	pflag.StringVar(&f.muxd, "muxd", "", "muxd's gRPC address: host:port or unix:PATH")
	pflag.StringVar(&f.kubeconfig, "kubeconfig", "", "the cluster that has the releases, and vouches for callers")
	pflag.StringVar(&f.reads, "reads", "fresh", "what a read of the catalog reflects: fresh, cached or own-writes")
	pflag.DurationVar(&f.shutdownDelay, "shutdown-delay", 0, "how long to go on serving after SIGTERM, while traffic moves away")
	pflag.Parse()
	if f.muxd == "" || f.kubeconfig == "" || f.serving.BindPort == 0 || f.serving.ServerCert.CertKey.CertFile == "" {
		log.Fatal("--muxd, --kubeconfig, --secure-port and --tls-cert-file are required")
	}
	if _, ok := reads[f.reads]; !ok {
		log.Fatalf("--reads is fresh, cached or own-writes, not %q", f.reads)
	}
	if err := run(server.SetupSignalContext(), f); err != nil {
		log.Fatal(err)
	}
}

// backend is what the storages share.
type backend struct {
	muxd    *muxd.Client
	cluster dynamic.Interface
	scheme  *runtime.Scheme
	reads   viewrest.Reads
}

func run(ctx context.Context, f flags) error {
	config, err := clientcmd.BuildConfigFromFlags("", f.kubeconfig)
	if err != nil {
		return err
	}
	config.QPS = -1 // Each request is made for a caller, and the cluster paces those.
	b := backend{scheme: runtime.NewScheme(), reads: reads[f.reads]}
	if b.cluster, err = dynamic.NewForConfig(config); err != nil {
		return err
	}
	if b.muxd, err = muxd.NewClient(muxd.Config{Servers: []string{f.muxd}}); err != nil {
		return err
	}
	defer b.muxd.Close()

	var storages []viewrest.REST
	add := func(storage viewrest.REST, failure error) {
		storages, err = append(storages, storage), errors.Join(err, failure)
	}
	for _, k := range catalog {
		add(b.applications(k))
	}
	add(b.credentials())
	add(b.projects())
	if err != nil {
		return err
	}

	s, err := newServer(ctx, f, b.scheme, storages)
	if err != nil {
		return err
	}
	return s.PrepareRun().RunWithContext(ctx)
}
