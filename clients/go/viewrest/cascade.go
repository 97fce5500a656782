package viewrest

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// The garbage collector takes an object and its primary for two owners, and finishes with each in
// its own time. So the object's "orphan" and "foregroundDeletion" are kept on the primary under
// this prefix, apart from the primary's own.
const cascadePrefix = "views.muxd.example/"

// takeCascade removes both sorts of finalizer, and returns each without a prefix.
func takeCascade(object metav1.Object) (prefixed, plain []string) {
	var others []string
	for _, finalizer := range object.GetFinalizers() {
		switch bare, cut := strings.CutPrefix(finalizer, cascadePrefix); {
		case bare != metav1.FinalizerOrphanDependents && bare != metav1.FinalizerDeleteDependents:
			others = append(others, finalizer)
		case cut:
			prefixed = append(prefixed, bare)
		default:
			plain = append(plain, bare)
		}
	}
	object.SetFinalizers(others)
	return prefixed, plain
}

// putCascade undoes takeCascade.
func putCascade(primary metav1.Object, prefixed, plain []string) {
	finalizers := slices.Concat(primary.GetFinalizers(), plain)
	for _, bare := range prefixed {
		finalizers = append(finalizers, cascadePrefix+bare)
	}
	primary.SetFinalizers(finalizers)
}

// cascadeOf returns the finalizers that a deletion leaves an object with, given those it has.
func cascadeOf(options metav1.DeleteOptions, has []string) []string {
	policy := ptr.Deref(options.PropagationPolicy, "")
	switch legacy := options.OrphanDependents; {
	case policy == metav1.DeletePropagationOrphan || ptr.Deref(legacy, false):
		return []string{metav1.FinalizerOrphanDependents}
	case policy == metav1.DeletePropagationForeground:
		return []string{metav1.FinalizerDeleteDependents}
	case policy == "" && legacy == nil:
		return has
	}
	return nil
}
