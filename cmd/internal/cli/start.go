package cli

import (
	"context"

	"github.com/outlatch/outlatch/gateway"
)

// A runningGateway runs until it is stopped or fails.
type runningGateway struct {
	done   chan struct{}
	err    error
	cancel context.CancelFunc
}

// startGateway returns when the gateway is ready. ctx bounds only the start.
func startGateway(ctx context.Context, g *gateway.Gateway, link gateway.Link) (*runningGateway, error) {
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	r := &runningGateway{done: make(chan struct{}), cancel: cancel}
	go func() {
		defer close(r.done)
		r.err = g.Run(life, link)
	}()
	select {
	case <-g.Ready():
		return r, nil
	case <-r.done:
		return nil, r.stop()
	case <-ctx.Done():
		if err := r.stop(); err != nil {
			return nil, err
		}
		return nil, ctx.Err()
	}
}

// stop returns when the gateway has drained, flushed and cleaned up.
func (r *runningGateway) stop() error {
	r.cancel()
	<-r.done
	return r.err
}
