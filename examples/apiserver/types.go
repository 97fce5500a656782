package main

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"muxd.example/go/viewrest"
)

var apps = schema.GroupVersion{Group: "apps.example", Version: "v1"}

// Application is the Go type of every kind in the catalog. It is stored as a Release.
type Application struct {
	viewrest.SharedTypeMeta `json:",inline"`
	metav1.ObjectMeta       `json:"metadata"`
	Spec                    Spec   `json:"spec,omitzero"`
	Status                  Status `json:"status"`
}

// Spec is kept in the Release.
type Spec struct {
	Chart   string `json:"chart,omitempty"`
	Version string `json:"version,omitempty"`
	// Viewers are the users who may see the application. Empty leaves that to RBAC alone.
	Viewers []string `json:"viewers,omitempty"`
}

// Status sums up the Release's status and its Monitors.
type Status struct {
	Phase     string `json:"phase,omitempty"`
	Workloads int    `json:"workloads"`
	Ready     int    `json:"ready"`
	Error     string `json:"error,omitempty"`
}

// ApplicationList is a list of one kind of Application.
type ApplicationList struct {
	viewrest.SharedTypeMeta `json:",inline"`
	metav1.ListMeta         `json:"metadata"`
	Items                   []Application `json:"items"`
}

// Credential is a Secret that has been shared with those who may not read Secrets.
type Credential struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Type              string            `json:"type"`
	Data              map[string][]byte `json:"data,omitempty"`
}

// CredentialList is a list of Credentials.
type CredentialList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Credential `json:"items"`
}

// Project is a Namespace, for those who have a role in it.
type Project struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
}

// ProjectList is a list of Projects.
type ProjectList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Project `json:"items"`
}

// kindLabel says which kind of the catalog a Release is.
const kindLabel = "deploy.example/kind"

// Release is the custom resource behind an Application. A controller writes its status.
type Release struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec `json:"spec"`
	Status            struct {
		Phase string `json:"phase,omitempty"`
	} `json:"status,omitzero"`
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

func (c *Credential) DeepCopyObject() runtime.Object {
	out := &Credential{c.TypeMeta, *c.ObjectMeta.DeepCopy(), c.Type, maps.Clone(c.Data)}
	for key, value := range out.Data {
		out.Data[key] = slices.Clone(value)
	}
	return out
}

func (p *Project) DeepCopyObject() runtime.Object {
	return &Project{p.TypeMeta, *p.ObjectMeta.DeepCopy()}
}

func (l *ApplicationList) DeepCopyObject() runtime.Object {
	return &ApplicationList{l.SharedTypeMeta, *l.ListMeta.DeepCopy(), copyItems(l.Items)}
}

func (l *CredentialList) DeepCopyObject() runtime.Object {
	return &CredentialList{l.TypeMeta, *l.ListMeta.DeepCopy(), copyItems(l.Items)}
}

func (l *ProjectList) DeepCopyObject() runtime.Object {
	return &ProjectList{l.TypeMeta, *l.ListMeta.DeepCopy(), copyItems(l.Items)}
}

func copyItems[T any](items []T) []T {
	out := make([]T, len(items))
	for i := range items {
		out[i] = *any(any(&items[i]).(runtime.Object).DeepCopyObject()).(*T)
	}
	return out
}
