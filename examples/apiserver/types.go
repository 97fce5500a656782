package main

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	apps     = schema.GroupVersion{Group: "apps.example", Version: "v1"}
	releases = schema.GroupVersionResource{Group: "deploy.example", Version: "v1", Resource: "releases"}
)

// Application is what this server serves. It is stored nowhere.
type Application struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec   `json:"spec,omitzero"`
	Status            Status `json:"status"`
}

// Spec is kept in the Release of the same name.
type Spec struct {
	Chart   string `json:"chart,omitempty"`
	Version string `json:"version,omitempty"`
	// Viewers are the users who may see the application. Empty leaves that to RBAC alone.
	Viewers []string `json:"viewers,omitempty"`
}

// Status sums up the application's Monitors.
type Status struct {
	Workloads int    `json:"workloads"`
	Ready     int    `json:"ready"`
	Error     string `json:"error,omitempty"`
}

// ApplicationList is a list of Applications.
type ApplicationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Application `json:"items"`
}

// Release is the custom resource behind an Application.
type Release struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec `json:"spec"`
}

// Monitor is a custom resource that reports on one workload of a Release.
type Monitor struct {
	metav1.ObjectMeta `json:"metadata"`
	Ready             bool `json:"ready"`
}

func (a *Application) DeepCopyObject() runtime.Object {
	out := *a
	a.ObjectMeta.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Viewers = slices.Clone(a.Spec.Viewers)
	return &out
}

func (l *ApplicationList) DeepCopyObject() runtime.Object {
	out := &ApplicationList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy()}
	for _, item := range l.Items {
		out.Items = append(out.Items, *item.DeepCopyObject().(*Application))
	}
	return out
}
