package main

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authentication/user"

	muxd "muxd.example/go"
	"muxd.example/go/view"
	"muxd.example/go/viewrest"
)

var monitors = view.Input[Monitor]{Selection: muxd.Selection{Resource: "monitors.deploy.example"}}

// applications serves one kind of the catalog: a writable join of Releases and their Monitors.
func (b backend) applications(k kind) (viewrest.REST, error) {
	return viewrest.New(viewrest.Config[Release, Application]{
		Client:     b.muxd,
		Scheme:     b.scheme,
		Kind:       apps.WithKind(string(k)),
		Resource:   k.plural(),
		Categories: []string{"catalog"},
		EmptyList:  &ApplicationList{},
		View:       k.view(),
		Visible:    isViewer,
		Reads:      b.reads,
		Columns: []viewrest.Column[Application]{
			{Name: "Version", Value: func(a *Application) any { return a.Spec.Version }},
			{Name: "Ready", Type: "integer", Value: func(a *Application) any { return a.Status.Ready }},
		},
		Writes: &viewrest.Writes[Release, Application]{
			Cluster:   b.cluster,
			ToPrimary: k.toRelease,
			Conflicts: viewrest.BeyondStatus[Release],
		},
	})
}

func (k kind) view() *view.View[Release, Application] {
	return &view.View[Release, Application]{
		CodeVersion:      "2",
		Primary:          muxd.Selection{Resource: "releases.deploy.example", Labels: selector(k.selector())},
		PrimaryName:      func(name string) string { return k.prefix() + name },
		Inputs:           []view.AnyInput{monitors},
		SelectableFields: []string{"spec.version"},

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
			return view.One(k.fromRelease(r, status), r.Spec.Viewers...), err
		},
		OnError: func(r *Release, err error) []view.Output[Application] {
			return view.One(k.fromRelease(r, Status{Error: err.Error()}), r.Spec.Viewers...)
		},
	}
}

func isViewer(caller user.Info, viewers []string) bool {
	return isAdmin(caller) || len(viewers) == 0 || slices.Contains(viewers, caller.GetName())
}

func isAdmin(caller user.Info) bool {
	return slices.Contains(caller.GetGroups(), user.SystemPrivilegedGroup)
}

func selector(text string) labels.Selector {
	parsed, err := labels.Parse(text)
	if err != nil {
		panic(err)
	}
	return parsed
}
