package viewrest

import (
	"fmt"
	"io"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/rest"
)

// resetting says that no writer comes to own these top-level fields.
func resetting(version schema.GroupVersion, fields ...string) rest.ResetFieldsStrategy {
	return newReset(rest.ResetFieldsStrategy.GetResetFields, version, fields).(rest.ResetFieldsStrategy)
}

// newReset infers the types, since their import path differs between Kubernetes versions.
func newReset[K ~string, Set interface{ FromJSON(io.Reader) error }](_ func(rest.ResetFieldsStrategy) map[K]Set, version schema.GroupVersion, fields []string) any {
	if len(fields) == 0 {
		return reset[K, Set](nil)
	}
	set := reflect.New(reflect.TypeFor[Set]().Elem()).Interface().(Set)
	_ = set.FromJSON(strings.NewReader(fmt.Sprintf(`{"f:%s":{}}`, strings.Join(fields, `":{},"f:`))))
	return reset[K, Set]{K(version.String()): set}
}

type reset[K comparable, Set any] map[K]Set

func (r reset[K, Set]) GetResetFields() map[K]Set { return r }
