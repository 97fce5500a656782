package main

import (
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"

	"muxd.example/go/viewrest"
)

const (
	kindLabel = "deploy.example/kind"
	byLabel   = "label"
)

var deploy = schema.GroupVersion{Group: "deploy.example", Version: "v1"}

// Application has the JSON of the example's.
type Application struct {
	viewrest.SharedTypeMeta `json:",inline"`
	metav1.ObjectMeta       `json:"metadata"`
	Spec                    map[string]any `json:"spec"`
	Status                  struct {
		Workloads int `json:"workloads"`
		Ready     int `json:"ready"`
	} `json:"status"`
}

// ApplicationList is a list of them.
type ApplicationList struct {
	viewrest.SharedTypeMeta `json:",inline"`
	metav1.ListMeta         `json:"metadata"`
	Items                   []Application `json:"items"`
}

func (a *Application) DeepCopyObject() runtime.Object {
	return &Application{a.SharedTypeMeta, *a.ObjectMeta.DeepCopy(), runtime.DeepCopyJSON(a.Spec), a.Status}
}

func (l *ApplicationList) DeepCopyObject() runtime.Object {
	out := &ApplicationList{l.SharedTypeMeta, *l.ListMeta.DeepCopy(), slices.Clone(l.Items)}
	for i := range out.Items {
		out.Items[i] = *l.Items[i].DeepCopyObject().(*Application)
	}
	return out
}

// caches are indexed, so that no request scans.
type caches struct {
	releases, monitors cache.SharedIndexInformer
	client             dynamic.NamespaceableResourceInterface
}

func startCaches(ctx context.Context, client dynamic.Interface) *caches {
	start := func(resource, label string) cache.SharedIndexInformer {
		indexers := cache.Indexers{byLabel: func(item any) ([]string, error) {
			object := item.(*unstructured.Unstructured)
			return []string{object.GetNamespace() + "/" + object.GetLabels()[label]}, nil
		}}
		informer := dynamicinformer.NewFilteredDynamicInformer(client, deploy.WithResource(resource), "", 0, indexers, nil).Informer()
		go informer.RunWithContext(ctx)
		cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
		return informer
	}
	return &caches{start("releases", kindLabel), start("monitors", "release"), client.Resource(deploy.WithResource("releases"))}
}

type storage struct {
	rest.TableConvertor
	*caches
	kind string
}

func (s *storage) New() runtime.Object {
	object := &Application{}
	object.SetGroupVersionKind(served.WithKind(s.kind))
	return object
}

func (s *storage) NewList() runtime.Object {
	list := &ApplicationList{}
	list.SetGroupVersionKind(served.WithKind(s.kind + "List"))
	return list
}

func (s *storage) Destroy()                {}
func (s *storage) NamespaceScoped() bool   { return true }
func (s *storage) GetSingularName() string { return strings.ToLower(s.kind) }

func (s *storage) GroupVersionKind(schema.GroupVersion) schema.GroupVersionKind {
	return served.WithKind(s.kind)
}

func (s *storage) prefix() string { return strings.ToLower(s.kind) + "-" }

func (s *storage) convert(release *unstructured.Unstructured) *Application {
	app := s.New().(*Application)
	app.ObjectMeta = metav1.ObjectMeta{
		Namespace: release.GetNamespace(), Name: strings.TrimPrefix(release.GetName(), s.prefix()), UID: release.GetUID(),
		ResourceVersion: release.GetResourceVersion(), Generation: release.GetGeneration(), CreationTimestamp: release.GetCreationTimestamp(),
	}
	app.Spec, _, _ = unstructured.NestedMap(release.Object, "spec")
	monitors, _ := s.monitors.GetIndexer().ByIndex(byLabel, app.Namespace+"/"+release.GetName())
	for _, monitor := range monitors {
		if app.Status.Workloads++; monitor.(*unstructured.Unstructured).Object["ready"] == true {
			app.Status.Ready++
		}
	}
	return app
}

func (s *storage) cached(ctx context.Context, name string) (*unstructured.Unstructured, error) {
	item, found, _ := s.releases.GetStore().GetByKey(request.NamespaceValue(ctx) + "/" + s.prefix() + name)
	if !found {
		return nil, apierrors.NewNotFound(schema.GroupResource{Group: served.Group}, name)
	}
	return item.(*unstructured.Unstructured), nil
}

func (s *storage) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	release, err := s.cached(ctx, name)
	if err != nil {
		return nil, err
	}
	return s.convert(release), nil
}

func (s *storage) List(ctx context.Context, _ *internalversion.ListOptions) (runtime.Object, error) {
	list := s.NewList().(*ApplicationList)
	list.ResourceVersion = s.releases.LastSyncResourceVersion()
	releases, err := s.releases.GetIndexer().ByIndex(byLabel, request.NamespaceValue(ctx)+"/"+s.kind)
	for _, release := range releases {
		list.Items = append(list.Items, *s.convert(release.(*unstructured.Unstructured)))
	}
	slices.SortFunc(list.Items, func(a, b Application) int { return strings.Compare(a.Name, b.Name) })
	return list, err
}

// Update makes one request, and answers 409 if the cache is behind.
func (s *storage) Update(ctx context.Context, name string, change rest.UpdatedObjectInfo, _ rest.ValidateObjectFunc, admit rest.ValidateObjectUpdateFunc, _ bool, _ *metav1.UpdateOptions) (runtime.Object, bool, error) {
	release, err := s.cached(ctx, name)
	if err != nil {
		return nil, false, err
	}
	current := s.convert(release)
	desired, err := change.UpdatedObject(ctx, current)
	if err == nil {
		err = admit(ctx, desired, current)
	}
	if err != nil {
		return nil, false, err
	}
	release = release.DeepCopy()
	release.Object["spec"] = desired.(*Application).Spec
	if release, err = s.client.Namespace(release.GetNamespace()).Update(ctx, release, metav1.UpdateOptions{}); err != nil {
		return nil, false, err
	}
	return s.convert(release), false, nil
}
