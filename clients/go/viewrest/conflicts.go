package viewrest

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	muxd "muxd.example/go"
)

// checkVersion fails with 409 if the primary has had a conflicting change since a resourceVersion.
// The write that follows carries the primary's own, so that the API server closes the gap.
func (a *attempt[P, O]) checkVersion(resourceVersion string) error {
	given, err := parseRevision(resourceVersion)
	written := revisionOf(a.stored)
	switch {
	case err != nil || given.Input >= written && given.Input <= a.known:
		return err
	case given.Input > a.known: // From a replica that is ahead, or else made up.
		_, err = a.readPrimary(a.ctx, a.name, muxd.AtLeast(given.Input))
	case a.Conflicts == nil || given.Input == 0:
		err = errModified
	default:
		err = a.checkChanges(given.Input)
	}
	if err == nil {
		return nil
	} else if errors.Is(err, errModified) || apierrors.IsResourceExpired(err) {
		return apierrors.NewConflict(a.GroupResource(), a.name, errModified)
	}
	return translate(err)
}

// checkChanges counts it as a conflict if muxd no longer knows what the primary was.
func (a *attempt[P, O]) checkChanges(since uint64) error {
	listing, err := a.readPrimary(a.ctx, a.name, muxd.Earliest(since))
	if err != nil {
		return err
	}
	if then := listing.Objects; len(then) == 1 && then[0].Revision <= since && then[0].UID == a.stored.GetUID() {
		before, errBefore := muxd.Decode[P](then[0])
		after, errAfter := decodePrimary[P](a.stored)
		if errBefore == nil && errAfter == nil && !a.Conflicts(before, after) {
			return nil
		}
	}
	return errModified
}
