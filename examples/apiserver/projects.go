package main

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	muxd "muxd.example/go"
	"muxd.example/go/view"
	"muxd.example/go/viewrest"
)

var bindings = view.Input[rbacv1.RoleBinding]{Selection: muxd.Selection{Resource: "rolebindings.rbac.authorization.k8s.io"}}

// projects shows each caller the Namespaces in which a RoleBinding names them.
func (b backend) projects() (viewrest.REST, error) {
	return viewrest.New(viewrest.Config[corev1.Namespace, Project]{
		Client:    b.muxd,
		Scheme:    b.scheme,
		Kind:      apps.WithKind("Project"),
		Resource:  "projects",
		EmptyList: &ProjectList{},
		Visible:   isMember,
		View: &view.View[corev1.Namespace, Project]{
			CodeVersion:   "1",
			ClusterScoped: true,
			Primary:       muxd.Selection{Resource: "namespaces"},
			PrimaryName:   func(name string) string { return name },
			Inputs:        []view.AnyInput{bindings},
			Related: func(n *corev1.Namespace) ([]view.Lookup, error) {
				return []view.Lookup{bindings.Labeled(n.Name, nil)}, nil
			},
			Build: func(n *corev1.Namespace, related view.Related) ([]view.Output[Project], error) {
				found, err := bindings.In(related)
				return view.One(fromNamespace(n), members(found)...), err
			},
			// With no audience, only administrators see it.
			OnError: func(n *corev1.Namespace, _ error) []view.Output[Project] { return view.One(fromNamespace(n)) },
		},
	})
}

func members(bindings []*rbacv1.RoleBinding) (audience []string) {
	for _, binding := range bindings {
		for _, s := range binding.Subjects {
			if s.Kind == rbacv1.ServiceAccountKind {
				s.Kind, s.Name = rbacv1.UserKind, serviceaccount.MakeUsername(cmp.Or(s.Namespace, binding.Namespace), s.Name)
			}
			audience = append(audience, s.Kind+":"+s.Name)
		}
	}
	return audience
}

func isMember(caller user.Info, audience []string) bool {
	inGroup := func(group string) bool { return slices.Contains(audience, rbacv1.GroupKind+":"+group) }
	return isAdmin(caller) || slices.Contains(audience, rbacv1.UserKind+":"+caller.GetName()) || slices.ContainsFunc(caller.GetGroups(), inGroup)
}
