package gateway

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// A part runs until its context ends. It may return earlier if it has nothing to do.
type part = func(context.Context) error

// A crew runs parts in stages, and stops the stages one by one, the last first.
type crew struct {
	// ctx ends when the caller's does, or when a part fails.
	ctx    context.Context
	cancel context.CancelFunc
	stages []func() error
}

func newCrew(ctx context.Context) *crew {
	ctx, cancel := context.WithCancel(ctx)
	return &crew{ctx: ctx, cancel: cancel}
}

// start runs the parts that are not nil as one stage.
func (c *crew) start(parts ...part) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(c.ctx))
	var wg sync.WaitGroup
	errs := make([]error, len(parts))
	for i, run := range parts {
		if run == nil {
			continue
		}
		wg.Go(func() {
			if err := run(ctx); err != nil && (ctx.Err() == nil || !errors.Is(err, context.Canceled)) {
				errs[i] = err
				c.cancel()
			}
		})
	}
	c.stages = append(c.stages, func() error {
		cancel()
		wg.Wait()
		return errors.Join(errs...)
	})
}

// stop returns the parts' errors when all have ended.
func (c *crew) stop() (err error) {
	c.cancel()
	for _, stop := range slices.Backward(c.stages) {
		err = errors.Join(err, stop())
	}
	return err
}
