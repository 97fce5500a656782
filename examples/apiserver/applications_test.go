package main

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muxd.example/go/view/viewtest"
)

func TestStatusCountsTheReleasesOwnMonitors(t *testing.T) {
	monitor := func(name, release string, ready bool) Monitor {
		return Monitor{metav1.ObjectMeta{Namespace: "shop", Name: name, Labels: map[string]string{"release": release}}, ready}
	}
	release := &Release{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db"}}

	result := viewtest.Build(t, plain.view(), release, viewtest.Cluster{Objects: map[string][]any{
		monitors.Resource: {monitor("a", "db", true), monitor("b", "db", false), monitor("c", "web", true)},
	}})

	if got := result.Outputs[0].Object.Status; got != (Status{Workloads: 2, Ready: 1}) {
		t.Errorf("the status is %+v", got)
	}
}
