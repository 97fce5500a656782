package view

import (
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	muxd "muxd.example/go"
	"muxd.example/go/muxdv1"
)

// Condition is how a view is doing.
type Condition struct {
	// State is SourceLive; SourceSyncing while the worker is connecting or the view is being built;
	// SourceMissing while a required input is not installed; or SourceStale in any other trouble.
	State muxd.SourceState
	// Message says why, unless it is live.
	Message string
	// Served means that reads which accept old state are answered.
	Served bool
}

// Condition returns what muxd last said of the view.
func (w *Worker[P, O]) Condition() Condition {
	if condition := w.condition.Load(); condition != nil {
		return *condition
	}
	return Condition{State: muxd.SourceSyncing, Message: "it has not been built yet"}
}

func decodeCondition(c *muxdv1.ViewCondition) *Condition {
	state := strings.ToLower(strings.TrimPrefix(c.State.String(), "SOURCE_STATE_"))
	return &Condition{muxd.SourceState(state), c.Message, c.Served}
}

// conditionAfter is that of a view whose registration has ended.
func conditionAfter(err error) *Condition {
	condition := &Condition{State: muxd.SourceStale, Message: err.Error()}
	switch status.Code(err) {
	case codes.Unavailable, codes.AlreadyExists:
		condition.State = muxd.SourceSyncing
	case codes.NotFound:
		condition.State = muxd.SourceMissing
	}
	return condition
}
