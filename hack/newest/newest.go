// Package newest pins the newest dependencies that the other modules are tested with. They ask for
// old ones, and get these when built in the workspace beside this file.
package newest

// These keep `go mod tidy` from dropping the pins.
import (
	_ "google.golang.org/grpc"
	_ "k8s.io/apiserver/pkg/server/options"
)
