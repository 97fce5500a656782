package viewrest

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	muxd "muxd.example/go"
	"muxd.example/go/internal/revision"
)

// parseRevision returns zero for both "" and "0".
func parseRevision(resourceVersion string) (revision.View, error) {
	parsed, err := revision.Parse(resourceVersion)
	if err != nil {
		return revision.View{}, apierrors.NewBadRequest(fmt.Sprintf("invalid resourceVersion %.40q", resourceVersion))
	}
	return parsed, nil
}

// translate words a failure for the server's caller. That muxd does not know the view, or may not
// read an input, is no fault of theirs, and a 404 would make the garbage collector delete things.
func translate(err error) *apierrors.StatusError {
	var failure *muxd.Error
	switch {
	case !errors.As(err, &failure):
		return apierrors.NewInternalError(err)
	case failure.Code == codes.InvalidArgument:
		return apierrors.NewBadRequest(err.Error())
	case failure.Code == codes.OutOfRange:
		return apierrors.NewResourceExpired(err.Error())
	}
	return apierrors.NewServiceUnavailable(err.Error())
}

// translateAtLeast is for a read that takes any later revision. It is never too old, only too new.
func translateAtLeast(err error) *apierrors.StatusError {
	translated := translate(err)
	if apierrors.IsResourceExpired(translated) {
		translated = apierrors.NewTimeoutError(err.Error(), 1)
		translated.ErrStatus.Details.Causes = []metav1.StatusCause{
			{Type: metav1.CauseTypeResourceVersionTooLarge, Message: "Too large resource version"},
		}
	}
	return translated
}
