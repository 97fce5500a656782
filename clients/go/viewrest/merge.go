package viewrest

import (
	"maps"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// merge applies to stored what differs between two states of a P, which may lack part of it. A JSON
// merge patch would round large numbers, and cannot set a null.
func merge[P any](stored, before, after map[string]any) map[string]any {
	result := map[string]any{}
	maps.Copy(result, runtime.DeepCopyJSON(stored))
	var leftovers []leftover
	mergeInto(result, before, after, &leftovers)
	// A struct that was only emptied keeps the rest. One that was removed would show if it did.
	for _, l := range leftovers {
		without, _ := decodePrimary[P](&unstructured.Unstructured{Object: result})
		l.parent[l.key] = l.rest
		if with, _ := decodePrimary[P](&unstructured.Unstructured{Object: result}); !reflect.DeepEqual(with, without) {
			delete(l.parent, l.key)
		}
	}
	return result
}

// leftover is what a P lacks of an object that it no longer has.
type leftover struct {
	parent map[string]any
	key    string
	rest   map[string]any
}

func mergeInto(result, before, after map[string]any, leftovers *[]leftover) {
	for key, old := range before {
		if _, kept := after[key]; kept {
			continue
		}
		rest, _ := result[key].(map[string]any)
		known, _ := old.(map[string]any)
		delete(result, key)
		if mergeInto(rest, known, nil, leftovers); len(rest) > 0 {
			*leftovers = append(*leftovers, leftover{result, key, rest})
		}
	}
	for key, value := range after {
		old, existed := before[key]
		if existed && reflect.DeepEqual(old, value) {
			continue
		}
		below, isMap := value.(map[string]any)
		if stored, _ := result[key].(map[string]any); isMap && stored != nil {
			oldBelow, _ := old.(map[string]any)
			mergeInto(stored, oldBelow, below, leftovers)
		} else {
			result[key] = value
		}
	}
}
