package viewrest

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Column is one that `kubectl get` shows.
type Column[O any] struct {
	Name        string
	Description string
	// Type is an OpenAPI type, such as "integer". Empty means "string".
	Type string
	// Wide leaves it to `-o wide`.
	Wide  bool
	Value func(*O) any
}

// ConvertToTable passes a list's continue token on, without which kubectl would stop at one page.
func (r *readable[P, O]) ConvertToTable(_ context.Context, object, options runtime.Object) (*metav1.Table, error) {
	result, items := &metav1.Table{}, []runtime.Object{object}
	if head, err := meta.ListAccessor(object); err == nil {
		result.ResourceVersion, result.Continue = head.GetResourceVersion(), head.GetContinue()
		if items, err = meta.ExtractList(object); err != nil {
			return nil, err
		}
	} else if result.ResourceVersion, err = meta.NewAccessor().ResourceVersion(object); err != nil {
		return nil, err
	}
	if options, _ := options.(*metav1.TableOptions); options == nil || !options.NoHeaders {
		result.ColumnDefinitions = r.headers()
	}
	for _, item := range items {
		if object, ok := any(item).(*O); ok {
			result.Rows = append(result.Rows, metav1.TableRow{Cells: r.cells(object), Object: runtime.RawExtension{Object: item}})
		}
	}
	return result, nil
}

func (r *readable[P, O]) headers() []metav1.TableColumnDefinition {
	docs := metav1.ObjectMeta{}.SwaggerDoc()
	headers := []metav1.TableColumnDefinition{{Name: "Name", Type: "string", Format: "name", Description: docs["name"]}}
	for _, column := range r.config.Columns {
		header := metav1.TableColumnDefinition{Name: column.Name, Type: cmp.Or(column.Type, "string"), Description: column.Description}
		if column.Wide {
			header.Priority = 1
		}
		headers = append(headers, header)
	}
	return append(headers, metav1.TableColumnDefinition{Name: "Age", Type: "date", Description: docs["creationTimestamp"]})
}

func (r *readable[P, O]) cells(value *O) []any {
	object := any(value).(Object)
	cells := make([]any, len(r.config.Columns)+2)
	cells[0], cells[len(cells)-1] = object.GetName(), table.ConvertToHumanReadableDateType(object.GetCreationTimestamp())
	// A bookmark is an empty object, which the author's functions do not expect.
	if object.GetName() != "" {
		for i, column := range r.config.Columns {
			cells[i+1] = column.Value(value)
		}
	}
	return cells
}
