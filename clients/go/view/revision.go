package view

import "muxd.example/go/internal/revision"

// InputRevision returns the cluster's revision that a view's revision belongs to.
func InputRevision(viewRevision uint64) uint64 { return viewRevision / revision.Span }
