package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"

	muxd "muxd.example/go"
	"muxd.example/go/internal/revision"
	"muxd.example/go/muxdv1"
)

// Worker runs a view's functions for one muxd, its sidecar.
type Worker[P, O any] struct {
	Client *muxd.Client
	View   *View[P, O]
	// Log gets the problems that muxd reports, and connection trouble. Nil means slog's default.
	Log *slog.Logger

	built     atomic.Pointer[build] // Nil until muxd has built the view on this stream.
	condition atomic.Pointer[Condition]
	far       atomic.Pointer[farInputs]
}

type build struct {
	revision revision.View
	absent   []string
	number   uint64
}

// Run connects when muxd is there, and registers again whenever the stream ends. It returns nil
// once ctx ends, and an error only if the view is invalid or the client is closed.
func (w *Worker[P, O]) Run(ctx context.Context) error {
	if err := w.View.check(); err != nil {
		return err
	}
	log := cmp.Or(w.Log, slog.Default()).With("view", w.View.Name())
	err := w.Client.Derive(ctx, w.View.definition(), &deriver[P, O]{Worker: w, log: log})
	w.built.Store(nil)
	w.condition.Store(&Condition{State: muxd.SourceStale, Message: err.Error()})
	if ctx.Err() != nil {
		return nil
	}
	log.Error("The view has stopped", "error", err)
	return err
}

// Built reports whether muxd has built the view with this worker, and is still connected to it.
func (w *Worker[P, O]) Built() bool { return w.built.Load() != nil }

// Builds counts the times that muxd has built the view with this worker. It is zero unless Built.
func (w *Worker[P, O]) Builds() uint64 {
	if built := w.built.Load(); built != nil {
		return built.number
	}
	return 0
}

type deriver[P, O any] struct {
	*Worker[P, O]
	log      *slog.Logger
	lastLoss string
	builds   uint64
}

func (d *deriver[P, O]) Lost(err error) {
	d.built.Store(nil)
	d.condition.Store(conditionAfter(err))
	if err.Error() != d.lastLoss {
		d.lastLoss = err.Error()
		d.log.Warn("The view has no connection to muxd; retrying", "error", err)
	}
}

func (d *deriver[P, O]) Handle(message *muxdv1.DeriveResponse) []*muxdv1.TaskResult {
	if built := message.Built; built != nil {
		at := revision.Join(built.Revision, built.WideRevision)
		d.builds, d.lastLoss = d.builds+1, ""
		d.built.Store(&build{at, built.AbsentInputs, d.builds})
		d.condition.Store(&Condition{State: muxd.SourceLive, Served: true})
		d.log.Info("The view is built", "revision", at.String(), "absentInputs", built.AbsentInputs)
	}
	if message.Condition != nil {
		d.condition.Store(decodeCondition(message.Condition))
	}
	for _, problem := range message.Problems {
		d.log.Warn("A primary of the view has a problem", "primary", problem.Primary, "problem", problem.Message)
	}
	results := make([]*muxdv1.TaskResult, len(message.Tasks))
	for i, task := range message.Tasks {
		results[i] = &muxdv1.TaskResult{Id: task.Id}
		if err := d.perform(task, message.Objects, results[i]); err != nil {
			results[i].Error = describe(err)
		}
	}
	return results
}

func (d *deriver[P, O]) perform(task *muxdv1.Task, objects [][]byte, result *muxdv1.TaskResult) (err error) {
	defer catch(&err)
	primary := objects[task.Primary]
	switch task.Type {
	case muxdv1.TaskType_TASK_TYPE_RELATED:
		var lookups []Lookup
		lookups, err = d.View.callRelated(primary)
		d.noteReach(primary, lookups)
		for _, l := range lookups {
			lookup := &muxdv1.Lookup{Input: l.Input, Namespace: l.Namespace, Name: l.Name, LabelSelector: l.selector()}
			result.Lookups = append(result.Lookups, lookup)
		}
	case muxdv1.TaskType_TASK_TYPE_BUILD:
		related := Related{found: make([]found, len(task.Related)), absent: task.AbsentInputs}
		for i, f := range task.Related {
			related.found[i].input = f.Input
			for _, index := range f.Objects {
				related.found[i].objects = append(related.found[i].objects, objects[index])
			}
		}
		result.Outputs, err = d.View.callBuild(primary, related)
	case muxdv1.TaskType_TASK_TYPE_ON_ERROR:
		result.Outputs, err = d.View.callOnError(primary, errors.New(task.Error))
	default:
		err = fmt.Errorf("this SDK does not know the task type %v", task.Type)
	}
	return err
}

// describe is never empty, which would mean success.
func describe(err error) string {
	text := fmt.Sprintf("%.4096s", err)
	return cmp.Or(strings.ToValidUTF8(text, "?"), "an error without a message")
}
