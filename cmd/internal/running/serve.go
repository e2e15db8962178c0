package running

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/outlatch/outlatch/sandbox"
)

// Serve runs the commands of other processes on runner, and calls stop when one
// asks for that. When ctx ends it gives them a moment to learn their status.
func (c *Claim) Serve(ctx context.Context, runner sandbox.Runner, stop func(grace time.Duration)) {
	defer context.AfterFunc(ctx, func() { c.listener.Close() })()
	var sessions sync.WaitGroup
	defer sessions.Wait()
	for {
		conn, err := c.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(50 * time.Millisecond) // out of descriptors, for now
			continue
		}
		sessions.Go(func() {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now().Add(2 * time.Second)) })()
			w := newWire(conn)
			var req request
			switch {
			case w.Decode(&req) != nil:
			case req.Stop:
				stop(req.Grace)
			default:
				serveCommand(w, req, runner)
			}
		})
	}
}

func serveCommand(w *wire, req request, runner sandbox.Runner) {
	// A command does not outlive the process that asked for it.
	ctx, hangUp := context.WithCancel(context.Background())
	defer hangUp()
	signals, resize, chunks := make(chan os.Signal), make(chan sandbox.Size), make(chan input, 2)
	cmd := sandbox.Command{
		Args: req.Args, Env: req.Env, Dir: req.Dir, Signals: signals,
		Stdout: frames(func(p []byte) error { return w.send(output{Stdout: p}) }),
	}
	if req.HasStderr {
		cmd.Stderr = frames(func(p []byte) error { return w.send(output{Stderr: p}) })
	}
	if req.HasStdin {
		cmd.Stdin = &remoteStdin{ctx: ctx, chunks: chunks, wire: w}
	}
	if req.Terminal != nil {
		cmd.Terminal = &sandbox.Terminal{Size: *req.Terminal, Resize: resize}
	}
	go func() {
		defer hangUp()
		for {
			var in input
			switch err := w.Decode(&in); {
			case err != nil:
				return
			case in.Signal != 0:
				offer(ctx, signals, os.Signal(in.Signal))
			case in.Resize != nil:
				offer(ctx, resize, *in.Resize)
			default:
				offer(ctx, chunks, in)
			}
		}
	}()

	status, err := runner.Run(ctx, cmd)
	end := output{Ended: true, Status: status}
	if err != nil {
		end.Status, end.Failure = 125, err.Error()
		if failed, ok := errors.AsType[*sandbox.StartError](err); ok {
			end.Status = failed.Status
		}
	}
	_ = w.send(end)
}

func offer[T any](ctx context.Context, to chan<- T, value T) {
	select {
	case to <- value:
	case <-ctx.Done():
	}
}

// frames is a writer that sends each write as a frame.
type frames func([]byte) error

func (f frames) Write(p []byte) (int, error) {
	if err := f(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

type remoteStdin struct {
	ctx     context.Context
	chunks  <-chan input
	wire    *wire
	pending input
}

func (r *remoteStdin) Read(p []byte) (int, error) {
	for len(r.pending.Stdin) == 0 {
		if r.pending.EOF {
			return 0, io.EOF
		}
		select {
		case r.pending = <-r.chunks:
			_ = r.wire.send(output{Consumed: true})
		case <-r.ctx.Done():
			return 0, io.EOF
		}
	}
	n := copy(p, r.pending.Stdin)
	r.pending.Stdin = r.pending.Stdin[n:]
	return n, nil
}
