package main

import (
	"context"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/apiserver/pkg/util/feature"

	"muxd.example/go/viewrest"
)

// newServer leaves authentication, authorization and admission to the cluster.
func newServer(ctx context.Context, f flags, scheme *runtime.Scheme, storages []viewrest.REST) (*server.GenericAPIServer, error) {
	if err := feature.DefaultMutableFeatureGate.Set("WatchList=true"); err != nil { // It is off in 0.33.
		return nil, err
	}
	metav1.AddToGroupVersion(scheme, metav1.Unversioned)
	codecs := serializer.NewCodecFactory(scheme)
	config := server.NewRecommendedConfig(codecs)
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(definitions, openapi.NewDefinitionNamer(scheme))
	config.SkipOpenAPIInstallation = true

	o := options.NewRecommendedOptions("", nil)
	o.Etcd, o.SecureServing, o.Features.EnablePriorityAndFairness = nil, f.serving, false
	o.Admission.DisablePlugins = []string{"MutatingAdmissionPolicy"} // Most clusters lack its API.
	o.CoreAPI.CoreAPIKubeconfigPath = f.kubeconfig
	o.Authentication.RemoteKubeConfigFile, o.Authorization.RemoteKubeConfigFile = f.kubeconfig, f.kubeconfig
	o.SecureServing.DisableHTTP2Serving = true // See draining.
	if err := o.ApplyTo(config); err != nil {
		return nil, err
	}

	// Only /readyz waits for the views. Discovery never does.
	config.AddReadyzChecks(viewrest.Readiness(storages...))
	config.BuildHandlerChainFunc = func(api http.Handler, c *server.Config) http.Handler {
		return draining(ctx, server.DefaultBuildHandlerChain(viewrest.WithPatches(api), c))
	}
	// Serve until the Service has dropped this replica. Then end the watches, which would
	// otherwise hold the shutdown for a minute, so that they resume on another.
	config.ShutdownDelayDuration = f.shutdownDelay
	config.ShutdownWatchTerminationGracePeriod = 5 * time.Second

	s, err := config.Complete().New("applications", server.NewEmptyDelegate())
	if err != nil {
		return nil, err
	}
	resources := map[string]rest.Storage{}
	for _, storage := range storages {
		resources[storage.GroupResource().Resource] = storage
	}
	group := server.NewDefaultAPIGroupInfo(apps.Group, scheme, metav1.ParameterCodec, codecs)
	group.VersionedResourcesStorageMap[apps.Version] = resources
	return s, s.InstallAPIGroup(&group)
}

// draining retires each connection with its next answer, once ctx has ended. The aggregator would
// otherwise use it until the server closes it, and it cannot repeat a write that was on its way
// then. HTTP/2 has the same gap in its GOAWAY, and no such remedy.
func draining(ctx context.Context, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A watch has sent its headers long before it is ended.
		if ctx.Err() != nil || r.URL.Query().Has("watch") {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}
