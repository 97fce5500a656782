package main

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

var configMaps = corev1.SchemeGroupVersion.WithResource("configmaps")

// newInformer builds what the informer factories would. Importing them compiles the clients of
// every API group, which takes minutes.
func newInformer(config *rest.Config, client, namespace string) (cache.SharedInformer, error) {
	switch client {
	case "typed":
		c, err := typedcorev1.NewForConfig(config)
		if err != nil {
			return nil, err
		}
		return informerOf(c.ConfigMaps(namespace), &corev1.ConfigMap{}), nil
	case "dynamic":
		c, err := dynamic.NewForConfig(config)
		if err != nil {
			return nil, err
		}
		return informerOf(c.Resource(configMaps).Namespace(namespace), &unstructured.Unstructured{}), nil
	case "metadata":
		c, err := metadata.NewForConfig(config)
		if err != nil {
			return nil, err
		}
		return informerOf(c.Resource(configMaps).Namespace(namespace), &metav1.PartialObjectMetadata{}), nil
	}
	return nil, fmt.Errorf("unknown client %q", client)
}

type collection[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func informerOf[List runtime.Object](c collection[List], example runtime.Object) cache.SharedInformer {
	return cache.NewSharedInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return c.List(ctx, options)
		},
		WatchFuncWithContext: c.Watch,
	}, example, 0)
}
