package main

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	muxd "muxd.example/go"
	"muxd.example/go/view"
)

var monitors = view.Input[Monitor]{Selection: muxd.Selection{Resource: "monitors.deploy.example"}}

var applications = &view.View[Release, Application]{
	Resource:    schema.GroupVersionResource{Group: "views.apps.example", Version: "v1", Resource: "applications"},
	Kind:        "Application",
	CodeVersion: "1",
	Primary:     muxd.Selection{Resource: "releases.deploy.example", Labels: public()},
	Inputs:      []view.AnyInput{monitors},
	Writable:    true,

	Related: func(r *Release) ([]view.Lookup, error) {
		return []view.Lookup{monitors.Labeled(r.Namespace, labels.Set{"release": r.Name})}, nil
	},
	Build: func(r *Release, related view.Related) ([]view.Output[Application], error) {
		found, err := monitors.In(related)
		status := Status{Workloads: len(found)}
		for _, monitor := range found {
			if monitor.Ready {
				status.Ready++
			}
		}
		return application(r, status), err
	},
	OnError: func(r *Release, err error) []view.Output[Application] {
		return application(r, Status{Error: err.Error()})
	},
}

// public leaves out the releases that run the platform itself.
func public() labels.Selector {
	selector, err := labels.Parse("!deploy.example/internal")
	if err != nil {
		panic(err)
	}
	return selector
}

func application(r *Release, status Status) []view.Output[Application] {
	meta := metav1.ObjectMeta{Name: r.Name, Labels: r.Labels, Annotations: r.Annotations, DeletionTimestamp: r.DeletionTimestamp}
	return view.One(&Application{ObjectMeta: meta, Spec: r.Spec, Status: status}, r.Spec.Viewers...)
}

func visible(caller user.Info, viewers []string) bool {
	admin := slices.Contains(caller.GetGroups(), user.SystemPrivilegedGroup)
	return admin || len(viewers) == 0 || slices.Contains(viewers, caller.GetName())
}
