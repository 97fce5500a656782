package muxd

import (
	"cmp"
	"context"
	"strconv"

	"google.golang.org/grpc/codes"

	"muxd.example/go/internal/number"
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

// ResourceVersion is the snapshot's revision, or empty before the mirror has synced.
func (s *Snapshot) ResourceVersion() string { return version(s.revision.Narrow, s.revision.Wide) }

// ProgressVersion is Progress for resourceVersions. An empty one means the current one.
func (c *Client) ProgressVersion(ctx context.Context, selections []Selection, resourceVersion string) (string, error) {
	revision, err := parseVersion(cmp.Or(resourceVersion, "0"))
	if err != nil {
		return "", err
	}
	response, err := call(ctx, c, muxdv1.MuxdServiceClient.Progress, progressRequest(selections, revision))
	return version(response.GetRevision(), response.GetWideRevision()), err
}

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

func (o *Object) revision() number.Revision {
	return number.Revision{Narrow: o.Revision, Wide: o.WideRevision}
}

func parseVersion(resourceVersion string) (number.Revision, error) {
	revision, ok := number.Parse(resourceVersion)
	if !ok {
		return revision, errorf(codes.InvalidArgument, "invalid resourceVersion %.80q", resourceVersion)
	}
	return revision, nil
}

func progressRequest(selections []Selection, revision number.Revision) *muxdv1.ProgressRequest {
	return &muxdv1.ProgressRequest{
		Selections:   convert(selections, Selection.encode),
		Revision:     revision.Narrow,
		WideRevision: revision.Wide,
	}
}

func version(narrow uint64, wide string) string {
	if narrow == 0 {
		return wide
	}
	return strconv.FormatUint(narrow, 10)
}
