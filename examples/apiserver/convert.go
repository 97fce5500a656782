package main

import (
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"muxd.example/go/viewrest"
)

var validVersion = regexp.MustCompile(`^[-+.\w]*$`)

func (k kind) fromRelease(r *Release, status Status) *Application {
	status.Phase = r.Status.Phase
	app := &Application{Spec: r.Spec, Status: status}
	app.Name = strings.TrimPrefix(r.Name, k.prefix())
	viewrest.CopyMetadata(app, r)
	delete(app.Labels, kindLabel)
	return app
}

func (k kind) toRelease(app *Application, r *Release) field.ErrorList {
	if !validVersion.MatchString(app.Spec.Version) {
		return field.ErrorList{field.Invalid(field.NewPath("spec", "version"), app.Spec.Version, "is not a version")}
	}
	viewrest.CopyMetadata(r, app)
	if k != plain {
		metav1.SetMetaDataLabel(&r.ObjectMeta, kindLabel, string(k))
	}
	r.Spec = app.Spec
	return nil
}

// fromSecret leaves out the annotations, in which kubectl keeps a copy of earlier data.
func fromSecret(s *corev1.Secret) (*Credential, error) {
	return &Credential{ObjectMeta: metav1.ObjectMeta{Labels: s.Labels}, Type: string(s.Type), Data: s.Data}, nil
}

func fromNamespace(n *corev1.Namespace) *Project {
	return &Project{ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: n.Labels}}
}
