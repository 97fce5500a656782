package view

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"

	"muxd.example/go/muxdv1"
)

// maxResultBytes leaves room within the 32 MiB that muxd takes in one message.
const maxResultBytes = 30 << 20

// The calls below take and give what the wire carries. Each decodes a primary of its own, so a
// function may change its arguments.

func (v *View[P, O]) callRelated(data []byte) (lookups []Lookup, err error) {
	if v.Related == nil {
		return nil, nil
	}
	defer catch(&err)
	primary := new(P)
	if err := json.Unmarshal(data, primary); err != nil {
		return nil, fmt.Errorf("decoding the primary: %w", err)
	}
	if lookups, err = v.Related(primary); err != nil {
		return nil, err
	}
	for _, l := range lookups {
		if err := requireUTF8(l.Input, l.Namespace, l.Name, l.selector()); err != nil {
			return nil, err
		}
	}
	return lookups, nil
}

func (v *View[P, O]) callBuild(data []byte, related Related) (_ []*muxdv1.Output, err error) {
	defer catch(&err)
	primary := new(P)
	if err := json.Unmarshal(data, primary); err != nil {
		return nil, fmt.Errorf("decoding the primary: %w", err)
	}
	outputs, err := v.Build(primary, related)
	if err != nil {
		return nil, err
	}
	encoded, err := encode(outputs)
	if i := slices.IndexFunc(encoded, v.isStray(data)); i >= 0 {
		return nil, fmt.Errorf("the output %q is not in its primary's namespace, or not named as PrimaryName says", nameOf(encoded[i].Object).Name)
	}
	return encoded, err
}

func (v *View[P, O]) callOnError(data []byte, failure error) (_ []*muxdv1.Output, err error) {
	defer catch(&err)
	primary := new(P)
	// One malformed primary must not fail OnError too, which would stop the whole view.
	if json.Unmarshal(data, primary) != nil {
		primary = new(P)
		var head metav1.PartialObjectMetadata
		if err := json.Unmarshal(data, &head); err != nil {
			return nil, err
		}
		if err := recode(&head, primary); err != nil {
			return nil, err
		}
	}
	if v.PrimaryName != nil && v.ClusterScoped != (nameOf(data).Namespace == "") {
		return nil, errors.New("a view with PrimaryName must be ClusterScoped exactly if its primary is")
	}
	encoded, err := encode(v.OnError(primary, failure))
	// Anyone who can write a primary can misname it, and that must not stop the view either.
	return slices.DeleteFunc(encoded, v.isStray(data)), err
}

// isStray tests outputs against the promise of PrimaryName.
func (v *View[P, O]) isStray(data []byte) func(*muxdv1.Output) bool {
	if v.PrimaryName == nil {
		return func(*muxdv1.Output) bool { return false }
	}
	primary := nameOf(data)
	return func(output *muxdv1.Output) bool {
		own := nameOf(output.Object)
		namespace := cmp.Or(own.Namespace, primary.Namespace)
		if v.ClusterScoped {
			namespace = ""
		}
		return namespace != primary.Namespace || v.PrimaryName(own.Name) != primary.Name
	}
}

type objectName struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func nameOf(data []byte) objectName {
	var object struct {
		Metadata objectName `json:"metadata"`
	}
	_ = json.Unmarshal(data, &object) // What has no name is refused elsewhere.
	return object.Metadata
}

func encode[O any](outputs []Output[O]) ([]*muxdv1.Output, error) {
	encoded, size := make([]*muxdv1.Output, len(outputs)), 0
	for i, output := range outputs {
		data, err := json.Marshal(output.Object)
		if err != nil {
			return nil, fmt.Errorf("encoding an output: %w", err)
		}
		if err := requireUTF8(output.Audience...); err != nil {
			return nil, err
		}
		encoded[i] = &muxdv1.Output{Object: data, Audience: output.Audience}
		if size += proto.Size(encoded[i]) + 8; size > maxResultBytes {
			return nil, fmt.Errorf("the outputs are larger than %d MiB", maxResultBytes>>20)
		}
	}
	return encoded, nil
}

// requireUTF8 fails one primary for a string that protobuf would fail the whole stream for.
func requireUTF8(texts ...string) error {
	if i := slices.IndexFunc(texts, func(s string) bool { return !utf8.ValidString(s) }); i >= 0 {
		return fmt.Errorf("%q is not UTF-8", texts[i])
	}
	return nil
}

func recode(from, to any) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, to)
}

// catch leaves the stack out, since OnError may put the error into an output.
func catch(err *error) {
	if value := recover(); value != nil {
		*err = fmt.Errorf("panic: %v", value)
	}
}
