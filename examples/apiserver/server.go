package main

import (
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
func newServer(f flags, scheme *runtime.Scheme, storages []viewrest.REST) (*server.GenericAPIServer, error) {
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
	if err := o.ApplyTo(config); err != nil {
		return nil, err
	}

	// Only /readyz waits for the views. Discovery never does.
	config.AddReadyzChecks(viewrest.Readiness(storages...))
	config.BuildHandlerChainFunc = func(api http.Handler, c *server.Config) http.Handler {
		return server.DefaultBuildHandlerChain(viewrest.WithPatches(api), c)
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
