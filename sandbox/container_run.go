package sandbox

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strconv"

	"github.com/outlatch/outlatch/sandbox/internal/docker"
)

// Run starts the container and returns its exit status. Call it at most once,
// and not if the spec is Idle. The spec has already fixed the command's
// arguments, environment and folder.
func (c *Container) Run(ctx context.Context, cmd Command) (int, error) {
	stream, err := c.workload.Attach(ctx)
	if err == nil {
		defer stream.Close()
		err = c.workload.Start(ctx)
	}
	close(c.started)
	if err != nil {
		return 0, &StartError{125, "starting the container: " + err.Error()}
	}
	signal := func(ctx context.Context, _, signal int) error { return c.workload.Signal(ctx, signal) }
	return runProcess(ctx, cmd, process{stream, signal, c.workload.Resize, c.workload.Wait})
}

// throughHelper puts our helper in front of a command, which then replaces it.
// It tells what the engine does not: whether the command started, and its process id.
func (c *Container) throughHelper(dir string, argv []string) []string {
	return slices.Concat(c.helper, []string{helperCommand, "exec", cmp.Or(dir, ".")}, argv)
}

// Exec returns a runner of more commands, which wait until the container has started.
func (c *Container) Exec() Runner { return containerExec{c} }

type containerExec struct{ *Container }

func (c containerExec) Run(ctx context.Context, cmd Command) (int, error) {
	select {
	case <-ctx.Done():
		return 0, ctx.Err()
	case <-c.started:
	}
	x, err := c.workload.Exec(ctx, docker.ExecConfig{Args: c.throughHelper(cmd.Dir, cmd.Args), Env: cmd.Env, Terminal: cmd.Terminal != nil})
	if err != nil {
		return 0, &StartError{125, "starting the command: " + err.Error()}
	}
	defer x.Close()
	return runProcess(ctx, cmd, process{x.Stream, c.signal, x.Resize, x.Wait})
}

func (c containerExec) signal(ctx context.Context, pid, signal int) error {
	// As root, since the command may have used sudo.
	x, err := c.workload.Exec(ctx, docker.ExecConfig{
		Args: slices.Concat(c.helper, []string{helperCommand, "kill", strconv.Itoa(signal), strconv.Itoa(pid)}), User: "0", Dir: "/",
	})
	if err != nil {
		return err
	}
	defer x.Close()
	defer context.AfterFunc(ctx, func() { x.Close() })()
	return x.Drain(io.Discard, io.Discard)
}
