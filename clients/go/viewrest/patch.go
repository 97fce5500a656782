package viewrest

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

type patchKey struct{}

// WithPatches wraps a server's handler, and lets its storages see which resourceVersion a JSON
// Patch tests. One state of an object can have several, on different replicas above all, and the
// patch compares them as text. Without this, only that of the replica's own view passes.
func WithPatches(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPatch && strings.HasPrefix(r.Header.Get("Content-Type"), string(types.JSONPatchType)) {
			// It copies only what the server reads, which is after authorization and up to a limit.
			patch := &bytes.Buffer{}
			r = r.WithContext(context.WithValue(r.Context(), patchKey{}, patch))
			r.Body = struct {
				io.Reader
				io.Closer
			}{io.TeeReader(r.Body, patch), r.Body}
		}
		next.ServeHTTP(w, r)
	})
}

// testedVersion returns the resourceVersion that the request's patch tests, if it does.
func testedVersion(ctx context.Context) string {
	var operations []struct {
		Op, Path string
		Value    any
	}
	if patch, ok := ctx.Value(patchKey{}).(*bytes.Buffer); ok && json.Unmarshal(patch.Bytes(), &operations) == nil {
		for _, o := range operations {
			if version, ok := o.Value.(string); ok && o.Op == "test" && o.Path == "/metadata/resourceVersion" {
				return version
			}
		}
	}
	return ""
}
