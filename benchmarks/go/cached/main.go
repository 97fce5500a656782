// Command cached serves the example server's kinds as one would without muxd: each handler reads an
// informer's cache. It has no watch, and promises nothing about order or freshness.
package main

import (
	"context"
	"log"
	"strings"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

var served = schema.GroupVersion{Group: "cached.example", Version: "v1"}

func main() {
	serving := options.NewSecureServingOptions().WithLoopback()
	serving.AddFlags(pflag.CommandLine)
	kubeconfig := pflag.String("kubeconfig", "", "the cluster")
	kinds := pflag.StringSlice("kinds", nil, "the kinds of Release")
	pflag.Parse()
	if *kubeconfig == "" {
		log.Fatal("--kubeconfig is required")
	}
	log.Fatal(run(server.SetupSignalContext(), serving, *kubeconfig, *kinds))
}

// run sets the server up as the example does, so that the two differ only in their storages.
func run(ctx context.Context, serving *options.SecureServingOptionsWithLoopback, kubeconfig string, kinds []string) error {
	client, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	client.QPS = -1
	caches := startCaches(ctx, dynamic.NewForConfigOrDie(client))

	scheme, storages := runtime.NewScheme(), map[string]rest.Storage{}
	for _, kind := range kinds {
		for _, version := range []string{served.Version, runtime.APIVersionInternal} {
			scheme.AddKnownTypeWithName(served.WithKind(kind).GroupKind().WithVersion(version), &Application{})
			scheme.AddKnownTypeWithName(served.WithKind(kind+"List").GroupKind().WithVersion(version), &ApplicationList{})
		}
		storages[strings.ToLower(kind)+"s"] = &storage{rest.NewDefaultTableConvertor(schema.GroupResource{}), caches, kind}
	}
	metav1.AddToGroupVersion(scheme, served)
	metav1.AddToGroupVersion(scheme, metav1.Unversioned)
	codecs := serializer.NewCodecFactory(scheme)
	config := server.NewRecommendedConfig(codecs)
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(definitions, openapi.NewDefinitionNamer(scheme))
	config.SkipOpenAPIInstallation = true
	o := options.NewRecommendedOptions("", nil)
	o.Etcd, o.SecureServing, o.Features.EnablePriorityAndFairness = nil, serving, false
	o.Admission.DisablePlugins = []string{"MutatingAdmissionPolicy"}
	o.CoreAPI.CoreAPIKubeconfigPath = kubeconfig
	o.Authentication.RemoteKubeConfigFile, o.Authorization.RemoteKubeConfigFile = kubeconfig, kubeconfig
	o.SecureServing.DisableHTTP2Serving = true
	if err := o.ApplyTo(config); err != nil {
		return err
	}
	s, err := config.Complete().New("cached", server.NewEmptyDelegate())
	if err != nil {
		return err
	}
	group := server.NewDefaultAPIGroupInfo(served.Group, scheme, metav1.ParameterCodec, codecs)
	group.VersionedResourcesStorageMap[served.Version] = storages
	if err := s.InstallAPIGroup(&group); err != nil {
		return err
	}
	return s.PrepareRun().RunWithContext(ctx)
}

func definitions(common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	anything := spec.Schema{SchemaProps: spec.SchemaProps{Type: []string{"object"}}}
	anything.AddExtension("x-kubernetes-preserve-unknown-fields", true)
	return map[string]common.OpenAPIDefinition{util.GetCanonicalTypeName(Application{}): {Schema: anything}}
}
