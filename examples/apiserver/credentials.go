package main

import (
	corev1 "k8s.io/api/core/v1"

	muxd "muxd.example/go"
	"muxd.example/go/view"
	"muxd.example/go/viewrest"
)

// credentials is a one-to-one projection of the Secrets that have a label.
func (b backend) credentials() (viewrest.REST, error) {
	shared := muxd.Selection{Resource: "secrets", Labels: selector("apps.example/shared=true")}
	return viewrest.New(viewrest.Config[corev1.Secret, Credential]{
		Client:    b.muxd,
		Scheme:    b.scheme,
		Kind:      apps.WithKind("Credential"),
		Resource:  "credentials",
		EmptyList: &CredentialList{},
		View:      view.Map(shared, "1", fromSecret),
		Reads:     viewrest.Cached,
		Columns:   []viewrest.Column[Credential]{{Name: "Type", Value: func(c *Credential) any { return c.Type }}},
	})
}
