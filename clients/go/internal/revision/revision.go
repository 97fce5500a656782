// Package revision takes a view's revisions apart. They can be wider than any integer type.
package revision

import (
	"fmt"
	"strconv"
)

// A view's revision is input revision × 10⁸ + ordinal × 10³ + tag.
const (
	Span       = 100_000 * tags
	tags       = 1000
	restDigits = 8
)

// View is a revision of a view. The zero value is none.
type View struct {
	// Input is the cluster's revision that it belongs to.
	Input uint64
	rest  uint64
}

// Parse returns the zero value for both "" and "0".
func Parse(text string) (v View, err error) {
	cut := max(len(text)-restDigits, 0)
	if v.Input, err = strconv.ParseUint("0"+text[:cut], 10, 64); err == nil {
		v.rest, err = strconv.ParseUint("0"+text[cut:], 10, 64)
	}
	return v, err
}

// Of is Parse, with none for a text that is no revision.
func Of(text string) View {
	if v, err := Parse(text); err == nil {
		return v
	}
	return View{}
}

// Join reads a field of the proto together with its wide twin.
func Join(narrow uint64, wide string) View {
	if wide != "" {
		return Of(wide)
	}
	return View{narrow / Span, narrow % Span}
}

// IsZero reports whether it is none.
func (v View) IsZero() bool { return v == View{} }

// After stands for all changes of an input revision, in the view that v is of.
func (v View) After(input uint64) View { return View{input, Span - tags + v.rest%tags} }

// Before belongs to an input revision, but comes ahead of its changes.
func (v View) Before(input uint64) View { return View{input, v.rest % tags} }

// String is the resourceVersion, which is empty for none.
func (v View) String() string {
	switch {
	case v.IsZero():
		return ""
	case v.Input == 0:
		return strconv.FormatUint(v.rest, 10)
	}
	return fmt.Sprintf("%d%0*d", v.Input, restDigits, v.rest)
}
