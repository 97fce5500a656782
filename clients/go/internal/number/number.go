// Package number holds a revision of any width, as the wire does.
package number

import (
	"cmp"
	"strconv"
	"strings"
)

// A view's revision has eight more digits than the cluster's, which fits in 64 bits.
const maxDigits = 28

// Revision has one form for each value, so == compares it. Its zero value means none.
type Revision struct {
	Narrow uint64
	Wide   string // In decimal, only if it does not fit in Narrow.
}

// Parse reads a resourceVersion, and reports whether it is a revision.
func Parse(text string) (Revision, bool) {
	if narrow, err := strconv.ParseUint(text, 10, 64); err == nil {
		return Revision{Narrow: narrow}, true
	}
	if text == "" || len(text) > maxDigits || text[0] == '0' || strings.Trim(text, "0123456789") != "" {
		return Revision{}, false
	}
	return Revision{Wide: text}, true
}

// IsZero reports whether there is no revision.
func (r Revision) IsZero() bool { return r == Revision{} }

// Before reports whether r is the earlier.
func (r Revision) Before(other Revision) bool {
	return cmp.Or(
		cmp.Compare(len(r.Wide), len(other.Wide)),
		cmp.Compare(r.Wide, other.Wide),
		cmp.Compare(r.Narrow, other.Narrow),
	) < 0
}

// String is the revision in decimal.
func (r Revision) String() string {
	if r.Wide != "" {
		return r.Wide
	}
	return strconv.FormatUint(r.Narrow, 10)
}
