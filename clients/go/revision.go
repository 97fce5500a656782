package muxd

import (
	"strconv"

	"muxd.example/go/muxdv1"
)

// A view's revision passes 64 bits on a cluster whose own have more than 11 digits. What follows
// takes and gives revisions of any width, in decimal.

// ResourceVersion is the object's revision, or empty if it has none.
func (o *Object) ResourceVersion() string { return version(o.Revision, o.WideRevision) }

// ResourceVersion is the listing's revision, or empty if it has none.
func (l *Listing) ResourceVersion() string { return version(l.Revision, l.WideRevision) }

// ResourceVersion is the revision that the objects were read at, or empty if they have none.
func (f *Found) ResourceVersion() string { return version(f.Revision, f.WideRevision) }

// AtLeastVersion is AtLeast for a resourceVersion.
func AtLeastVersion(resourceVersion string) Consistency {
	return byWidth(resourceVersion, AtLeast,
		Consistency{&muxdv1.Consistency{Rule: &muxdv1.Consistency_WideAtLeast{WideAtLeast: resourceVersion}}})
}

// ExactlyVersion is Exactly for a resourceVersion.
func ExactlyVersion(resourceVersion string) Consistency {
	return byWidth(resourceVersion, Exactly,
		Consistency{&muxdv1.Consistency{Rule: &muxdv1.Consistency_WideExactly{WideExactly: resourceVersion}}})
}

// FromSnapshotVersion is FromSnapshot for a resourceVersion.
func FromSnapshotVersion(minimum string) Start {
	return byWidth(minimum, FromSnapshot, Start{func(r *muxdv1.WatchRequest) {
		r.Start = &muxdv1.WatchRequest_WideMinimumRevision{WideMinimumRevision: minimum}
	}})
}

// FromVersion is FromRevision for a resourceVersion.
func FromVersion(resourceVersion string) Start {
	return byWidth(resourceVersion, FromRevision, Start{func(r *muxdv1.WatchRequest) {
		r.Start = &muxdv1.WatchRequest_WideAfterRevision{WideAfterRevision: resourceVersion}
	}})
}

// byWidth prefers the narrow form, since an older muxd would ignore the wide one.
func byWidth[T any](resourceVersion string, narrow func(uint64) T, wide T) T {
	if revision, err := strconv.ParseUint(resourceVersion, 10, 64); err == nil {
		return narrow(revision)
	}
	return wide
}

func version(narrow uint64, wide string) string {
	if narrow == 0 {
		return wide
	}
	return strconv.FormatUint(narrow, 10)
}
