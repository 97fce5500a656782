package view

// A view's revision is input revision × 10⁸ + ordinal × 10³ + tag.
const (
	tags = 1000
	span = 100_000 * tags
)

// InputRevision returns the cluster's revision that a view's revision belongs to.
func InputRevision(revision uint64) uint64 { return revision / span }

// whole stands for all of an input revision, in the view that was built at the other revision.
func whole(input, built uint64) uint64 { return input*span + span - tags + built%tags }
