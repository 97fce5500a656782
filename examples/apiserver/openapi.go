package main

import (
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

type properties = map[string]spec.Schema

// definitions is the least that server-side apply needs. To publish a schema for `kubectl explain`,
// generate this with openapi-gen and drop SkipOpenAPIInstallation.
func definitions(common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	text := *spec.StringProperty()
	finalizers := *spec.ArrayProperty(&text)
	finalizers.AddExtension("x-kubernetes-list-type", "set")
	application := object(properties{
		"apiVersion": text,
		"kind":       text,
		"metadata":   open(properties{"finalizers": finalizers}),
		"spec":       object(properties{"chart": text, "version": text, "viewers": *spec.ArrayProperty(&text)}),
		"status":     open(nil),
	})
	return map[string]common.OpenAPIDefinition{
		util.GetCanonicalTypeName(Application{}): {Schema: application},
		util.GetCanonicalTypeName(Credential{}):  {Schema: open(nil)},
		util.GetCanonicalTypeName(Project{}):     {Schema: open(nil)},
	}
}

func object(known properties) spec.Schema {
	return spec.Schema{SchemaProps: spec.SchemaProps{Type: []string{"object"}, Properties: known}}
}

func open(known properties) spec.Schema {
	schema := object(known)
	schema.AddExtension("x-kubernetes-preserve-unknown-fields", true)
	return schema
}
