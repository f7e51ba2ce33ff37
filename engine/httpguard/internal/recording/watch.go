package recording

import (
	"context"
	"sync/atomic"
)

// watch is a context that notes when it is asked whether it has ended.
type watch struct {
	context.Context

	responding            atomic.Bool
	looked                atomic.Bool
	lookedWhileResponding atomic.Bool
}

// Watch returns the context to give the handler in place of ctx. It lets Finish
// tell a handler that finished from one that may have given up.
func (r *Recorder) Watch(ctx context.Context) context.Context {
	r.watch.Context = ctx
	return &r.watch
}

func (w *watch) Done() <-chan struct{} {
	w.note()
	return w.Context.Done()
}

func (w *watch) Err() error {
	w.note()
	return w.Context.Err()
}

func (w *watch) note() {
	w.looked.Store(true)
	if w.responding.Load() {
		w.lookedWhileResponding.Store(true)
	}
}

func (w *watch) ended() bool { return w.Context != nil && w.Context.Err() != nil }
