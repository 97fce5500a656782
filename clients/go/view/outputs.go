package view

import (
	"cmp"
	"crypto/sha1"
	"fmt"
	"path"
	"regexp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"

	"muxd.example/go/muxdv1"
)

const maxOutputBytes = 8 << 20

var validName = regexp.MustCompile(`^[^/%\x00-\x1f]{1,253}$`)

// complete checks and fills in outputs by muxd's rules, so that one made here equals the served one.
func (v *View[P, O]) complete(primary metav1.Object, raw []*muxdv1.Output) ([]Output[O], error) {
	outputs, seen := make([]Output[O], len(raw)), map[string]bool{}
	for i, output := range raw {
		if len(output.Object) > maxOutputBytes {
			return nil, fmt.Errorf("an output is larger than %d MiB", maxOutputBytes>>20)
		}
		var object unstructured.Unstructured
		if err := json.Unmarshal(output.Object, &object.Object); err != nil {
			return nil, fmt.Errorf("an output is unusable: %w", err)
		}
		key, err := v.fill(primary, &object)
		if err != nil {
			return nil, err
		}
		if seen[key] {
			return nil, fmt.Errorf("two outputs are named %q", key)
		}
		seen[key] = true
		outputs[i] = Output[O]{new(O), slices.Compact(slices.Sorted(slices.Values(output.Audience)))}
		if err := recode(object.Object, outputs[i].Object); err != nil {
			return nil, err
		}
	}
	return outputs, nil
}

func (v *View[P, O]) fill(primary metav1.Object, object *unstructured.Unstructured) (key string, _ error) {
	name, namespace := object.GetName(), cmp.Or(object.GetNamespace(), primary.GetNamespace())
	switch {
	case !validName.MatchString(name) || name == "." || name == "..":
		return "", fmt.Errorf("an output has the unusable name %q", name)
	case v.ClusterScoped:
		namespace = ""
	case len(validation.IsDNS1123Label(namespace)) > 0:
		return "", fmt.Errorf("the output %q has no valid namespace", name)
	}
	key = path.Join(namespace, name)
	object.SetGroupVersionKind(v.Resource.GroupVersion().WithKind(v.Kind))
	object.SetNamespace(namespace)
	object.SetResourceVersion("")
	object.SetUID(cmp.Or(object.GetUID(), deriveUID(primary.GetUID(), key)))
	if object.GetCreationTimestamp().Time.IsZero() {
		object.SetCreationTimestamp(primary.GetCreationTimestamp())
	}
	return key, nil
}

// deriveUID makes a version 5 UUID in the OID namespace.
func deriveUID(primary types.UID, key string) types.UID {
	const oid = "\x6b\xa7\xb8\x12\x9d\xad\x11\xd1\x80\xb4\x00\xc0\x4f\xd4\x30\xc8"
	b := sha1.Sum([]byte(oid + string(primary) + "/" + key))
	b[6], b[8] = b[6]&0x0f|0x50, b[8]&0x3f|0x80
	return types.UID(fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16]))
}
