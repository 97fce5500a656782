// Command apiserver is an aggregated API server that derives Applications from Releases and
// Monitors, with muxd as its sidecar.
package main

import (
	"context"
	"log"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	muxd "muxd.example/go"
	"muxd.example/go/view"
)

func main() {
	serving := options.NewSecureServingOptions().WithLoopback()
	serving.BindPort = 0
	serving.AddFlags(pflag.CommandLine)
	address := pflag.String("muxd", "", "muxd's gRPC address: host:port or unix:PATH")
	kubeconfig := pflag.String("kubeconfig", "", "the cluster that has the releases, and vouches for callers")
	pflag.Parse()
	if *address == "" || *kubeconfig == "" || serving.BindPort == 0 || serving.ServerCert.CertKey.CertFile == "" {
		log.Fatal("--muxd, --kubeconfig, --secure-port and --tls-cert-file are required")
	}
	if err := run(server.SetupSignalContext(), serving, *address, *kubeconfig); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, serving *options.SecureServingOptionsWithLoopback, address, kubeconfig string) error {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	config.QPS = -1 // Each request is made for a caller, and the cluster paces those.
	cluster, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}

	client, err := muxd.NewClient(muxd.Config{Servers: []string{address}})
	if err != nil {
		return err
	}
	defer client.Close()
	worker := &view.Worker[Release, Application]{Client: client, View: applications}
	// Nothing waits for the view: a server that cannot answer discovery harms the whole cluster.
	go func() {
		if err := worker.Run(ctx); err != nil {
			log.Fatal(err)
		}
	}()

	s, err := newServer(serving, kubeconfig, newStorage(worker, releaseClient{cluster.Resource(releases)}))
	if err != nil {
		return err
	}
	return s.PrepareRun().RunWithContext(ctx)
}
