package viewrest

import (
	"fmt"
	"net/http"
	"sync"
	"time"

	muxd "muxd.example/go"
)

// How long a replica that has just begun to serve stays unready for views that are still being built.
const buildPatience = time.Minute

// ReadinessCheck is a healthz.HealthChecker, for a server's /readyz alone.
type ReadinessCheck struct {
	storages []REST

	mu      sync.Mutex
	ready   bool
	serving time.Time // Since when some storage has been, without a break.
}

// Readiness passes once every view has been built or has failed, and then for as long as any is
// served. A view's own trouble is usually the same on every replica, and with none ready the
// aggregator would fail discovery for the whole cluster. For that reason it also passes while no
// view is served only because their inputs are not installed.
func Readiness(storages ...REST) *ReadinessCheck { return &ReadinessCheck{storages: storages} }

// Name is how /readyz shows it.
func (*ReadinessCheck) Name() string { return "views" }

// Check needs no request to muxd.
func (c *ReadinessCheck) Check(*http.Request) error {
	var building, failing error
	served := false
	for _, storage := range c.storages {
		condition := storage.Condition()
		why := fmt.Errorf("%s: %s", storage.GroupResource(), condition.Message)
		switch {
		case condition.Served:
			served = true
		case condition.State == muxd.SourceSyncing:
			building = why
		case condition.State != muxd.SourceMissing:
			failing = why
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	var err error
	switch {
	case !served:
		c.serving = time.Time{}
		if err = failing; err == nil {
			err = building
		}
	case c.serving.IsZero():
		c.serving = time.Now()
		fallthrough
	case time.Since(c.serving) < buildPatience:
		if !c.ready {
			err = building
		}
	}
	c.ready = err == nil
	return err
}
