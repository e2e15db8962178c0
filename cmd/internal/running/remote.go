package running

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/outlatch/outlatch/sandbox"
)

// A Remote is another process's sandbox. It is a [sandbox.Runner].
type Remote struct {
	registry Registry
	entry    Entry
}

// Remote returns a handle on a sandbox that [Registry.List] returned.
func (r Registry) Remote(e Entry) Remote { return Remote{r, e} }

func (r Remote) open(req request) (*wire, error) {
	conn, err := dial(r.registry.path(r.entry.Name, ".sock"))
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("sandbox %s takes commands from root only; use sudo: %w", r.entry.Name, fs.ErrPermission)
	} else if err != nil {
		return nil, fmt.Errorf("sandbox %s does not answer: %w", r.entry.Name, err)
	}
	w := newWire(conn)
	if err := w.send(req); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return w, nil
}

// Run implements [sandbox.Runner].
func (r Remote) Run(ctx context.Context, cmd sandbox.Command) (int, error) {
	req := request{Args: cmd.Args, Env: cmd.Env, Dir: cmd.Dir, HasStdin: cmd.Stdin != nil, HasStderr: cmd.Stderr != nil}
	if cmd.Terminal != nil {
		req.Terminal = &cmd.Terminal.Size
	}
	w, err := r.open(req)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { w.Close() })
	consumed := make(chan struct{}, 1)
	if cmd.Stdin != nil {
		go sendStdin(ctx, w, cmd.Stdin, consumed)
	}
	go sendEvents(ctx, w, cmd)

	for {
		var out output
		switch err := w.Decode(&out); {
		case ctx.Err() != nil:
			return 0, ctx.Err()
		case err != nil:
			return 0, fmt.Errorf("sandbox %s ended before the command did", r.entry.Name)
		case out.Failure != "":
			return 0, &sandbox.StartError{Status: out.Status, Message: out.Failure}
		case out.Ended:
			return out.Status, nil
		case out.Consumed:
			offer(ctx, consumed, struct{}{})
		}
		if err := errors.Join(write(cmd.Stdout, out.Stdout), write(cmd.Stderr, out.Stderr)); err != nil {
			return 0, err
		}
	}
}

func write(to io.Writer, p []byte) (err error) {
	if to != nil && len(p) > 0 {
		_, err = to.Write(p)
	}
	return err
}

func sendStdin(ctx context.Context, w *wire, stdin io.Reader, consumed <-chan struct{}) {
	for buf := make([]byte, 64<<10); ; {
		n, err := stdin.Read(buf)
		if n == 0 && err == nil {
			continue
		}
		if w.send(input{Stdin: buf[:n], EOF: err != nil}) != nil || err != nil {
			return
		}
		select {
		case <-consumed:
		case <-ctx.Done():
			return
		}
	}
}

func sendEvents(ctx context.Context, w *wire, cmd sandbox.Command) {
	var resize <-chan sandbox.Size
	if cmd.Terminal != nil {
		resize = cmd.Terminal.Resize
	}
	for {
		// A failure to send shows when the next frame is read.
		select {
		case sig := <-cmd.Signals:
			if number, ok := sig.(syscall.Signal); ok {
				_ = w.send(input{Signal: number})
			}
		case size := <-resize:
			_ = w.send(input{Resize: &size})
		case <-ctx.Done():
			return
		}
	}
}

// Stop asks the supervisor to end the sandbox, by force after grace, and waits
// until it has cleaned up.
func (r Remote) Stop(ctx context.Context, grace time.Duration) error {
	// One that does not answer may be cleaning up already.
	if w, err := r.open(request{Stop: true, Grace: grace}); err == nil {
		defer w.Close()
	} else if errors.Is(err, fs.ErrPermission) {
		return err
	}
	return r.awaitEnd(ctx)
}

// Kill ends the supervisor without letting it clean up.
func (r Remote) Kill(ctx context.Context) error {
	// The process is found first, so that its ID cannot be reused after the check.
	process, err := os.FindProcess(r.entry.PID)
	if r.ended() {
		return nil
	}
	if err == nil {
		err = process.Kill()
	}
	if err != nil {
		return fmt.Errorf("killing the supervisor of sandbox %s, process %d: %w", r.entry.Name, r.entry.PID, err)
	}
	return r.awaitEnd(ctx)
}

func (r Remote) awaitEnd(ctx context.Context) error {
	for !r.ended() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}

func (r Remote) ended() bool {
	entries, err := r.registry.List()
	for _, e := range entries {
		if e.Name == r.entry.Name && e.PID == r.entry.PID && e.State != Dead {
			return false
		}
	}
	return err == nil
}
