package main

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// newServer has nothing to do with muxd. It leaves authentication and authorization to the cluster.
func newServer(serving *options.SecureServingOptionsWithLoopback, kubeconfig string, applications rest.Storage) (*server.GenericAPIServer, error) {
	scheme := runtime.NewScheme()
	for _, version := range []string{apps.Version, runtime.APIVersionInternal} {
		scheme.AddKnownTypes(schema.GroupVersion{Group: apps.Group, Version: version}, &Application{}, &ApplicationList{})
	}
	metav1.AddToGroupVersion(scheme, apps)
	metav1.AddToGroupVersion(scheme, metav1.Unversioned)
	codecs := serializer.NewCodecFactory(scheme)

	config := server.NewConfig(codecs)
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(definitions, openapi.NewDefinitionNamer(scheme))
	config.SkipOpenAPIInstallation = true

	authentication, authorization := options.NewDelegatingAuthenticationOptions(), options.NewDelegatingAuthorizationOptions()
	authentication.RemoteKubeConfigFile, authorization.RemoteKubeConfigFile = kubeconfig, kubeconfig
	if err := serving.ApplyTo(&config.SecureServing, &config.LoopbackClientConfig); err != nil {
		return nil, err
	}
	if err := authentication.ApplyTo(&config.Authentication, config.SecureServing, nil); err != nil {
		return nil, err
	}
	if err := authorization.ApplyTo(&config.Authorization); err != nil {
		return nil, err
	}

	s, err := config.Complete(nil).New("applications", server.NewEmptyDelegate())
	if err != nil {
		return nil, err
	}
	group := server.NewDefaultAPIGroupInfo(apps.Group, scheme, metav1.ParameterCodec, codecs)
	group.VersionedResourcesStorageMap[apps.Version] = map[string]rest.Storage{"applications": applications}
	return s, s.InstallAPIGroup(&group)
}

// OpenAPIModelName is the key of the type's schema.
func (Application) OpenAPIModelName() string { return "example.apps.v1.Application" }

// definitions is the least that k8s.io/apiserver starts with. To publish a schema for
// `kubectl explain`, generate this with openapi-gen and drop SkipOpenAPIInstallation.
func definitions(common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	anything := spec.Schema{SchemaProps: spec.SchemaProps{Type: []string{"object"}}}
	anything.AddExtension("x-kubernetes-preserve-unknown-fields", true)
	return map[string]common.OpenAPIDefinition{Application{}.OpenAPIModelName(): {Schema: anything}}
}
