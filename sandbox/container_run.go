package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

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
		return 0, startError(err)
	}
	if cmd.Started != nil {
		cmd.Started()
	}
	return runProcess(ctx, cmd, process{stream, c.workload.Signal, c.workload.Resize, c.workload.Wait})
}

// startError tells the statuses apart by the runtime's words, as the docker command does.
func startError(err error) error {
	status, text := 125, err.Error()
	switch {
	case !strings.Contains(text, "exec"):
	case strings.Contains(text, "executable file not found"), strings.Contains(text, "no such file"):
		status = 127
	case strings.Contains(text, "permission denied"), strings.Contains(text, "is a directory"):
		status = 126
	}
	return &StartError{status, "starting the container: " + text}
}

// Exec returns a runner of more commands, which wait until the container has started.
func (c *Container) Exec() Runner { return containerExec{c} }

type containerExec struct{ *Container }

// Run goes through our helper, which gives the process id that signals need
// and that the engine does not tell, and a shell's statuses for a bad command.
func (c containerExec) Run(ctx context.Context, cmd Command) (int, error) {
	select {
	case <-ctx.Done():
		return 0, ctx.Err()
	case <-c.started:
	}
	x, err := c.workload.Exec(ctx, docker.ExecConfig{
		Args: slices.Concat(c.helper, []string{helperCommand, "exec", cmp.Or(cmd.Dir, ".")}, cmd.Args),
		Env:  cmd.Env, Terminal: cmd.Terminal != nil,
	})
	if err != nil {
		return 0, &StartError{125, "starting the command: " + err.Error()}
	}
	defer x.Close()
	greeting := &greeting{rest: cmp.Or[io.Writer](cmd.Stdout, io.Discard), done: make(chan struct{})}
	cmd.Stdout = greeting
	signal := func(ctx context.Context, signal int) error {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-greeting.done:
			return c.signal(ctx, greeting.pid, signal)
		}
	}
	status, err := runProcess(ctx, cmd, process{x.Stream, signal, x.Resize, x.Wait})
	if err == nil && greeting.pid == 0 {
		if status != 126 && status != 127 {
			status = 125
		}
		return 0, &StartError{status, cmp.Or(strings.TrimSpace(string(greeting.text)), "the container has stopped")}
	}
	return status, err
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

// pidMark starts the line by which the helper gives its process id.
const pidMark = "outlatch-pid "

// A greeting takes that line out of a command's output. Without one, text is
// the reason why the command did not start.
type greeting struct {
	rest io.Writer
	text []byte
	pid  int
	done chan struct{}
}

func (g *greeting) Write(p []byte) (int, error) {
	if g.pid != 0 {
		return g.rest.Write(p)
	}
	if len(g.text) > 64<<10 {
		return len(p), nil
	}
	g.text = append(g.text, p...)
	// A terminal may already have echoed some input.
	echo, line, _ := bytes.Cut(g.text, []byte(pidMark))
	number, rest, whole := bytes.Cut(line, []byte("\n"))
	if g.pid, _ = strconv.Atoi(string(bytes.TrimSpace(number))); !whole || g.pid <= 0 {
		g.pid = 0
		return len(p), nil
	}
	close(g.done)
	_, err := g.rest.Write(slices.Concat(echo, rest))
	return len(p), err
}

// A process is a started container or exec.
type process struct {
	stream *docker.Stream
	signal func(ctx context.Context, signal int) error
	resize func(ctx context.Context, rows, columns uint16) error
	wait   func(ctx context.Context) (int, error)
}

// Signals by their numbers on Linux, where macOS has others.
const (
	linuxKill = 9
	linuxPipe = 13
)

var linuxSignals = map[string]int{"user defined signal 1": 10, "user defined signal 2": 12, "continued": 18}

func linuxSignal(s os.Signal) int {
	number, _ := s.(syscall.Signal)
	return cmp.Or(linuxSignals[s.String()], int(number))
}

// runProcess connects cmd to p until p has ended. It reads all of the output before
// it asks for the status, because the engine may know either one first.
func runProcess(ctx context.Context, cmd Command, p process) (int, error) {
	// p is still to be killed, and waited for, when ctx has ended.
	live, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var group sync.WaitGroup
	defer group.Wait()
	defer cancel()
	defer context.AfterFunc(live, func() { p.stream.Close() })()
	group.Go(func() {
		steer(ctx, live, cmd, p)
		cancel()
	})
	go func() {
		if cmd.Stdin != nil {
			_, _ = io.Copy(p.stream, cmd.Stdin)
		}
		// At the end of a terminal's input the engine would hang up on its output.
		if cmd.Terminal == nil {
			_ = p.stream.CloseWrite()
		}
	}()
	broken := func() { group.Go(func() { _ = p.signal(live, linuxPipe) }) }
	// Input that was never read makes the engine's close a reset, so only the status tells of a failure.
	_ = p.stream.Drain(&sink{cmd.Stdout, broken}, &sink{cmd.Stderr, broken})
	status, err := p.wait(live)
	if err != nil {
		return 0, cmp.Or(ctx.Err(), fmt.Errorf("lost the container: %w", err))
	}
	return status, nil
}

// steer passes on signals and sizes until live ends, or a while after ctx does.
func steer(ctx, live context.Context, cmd Command, p process) {
	var resize <-chan Size
	if t := cmd.Terminal; t != nil {
		resize = t.Resize
		_ = p.resize(live, t.Size.Rows, t.Size.Columns)
	}
	for signals := cmd.Signals; ; {
		select {
		case <-live.Done():
			return
		case <-ctx.Done():
			limited, cancel := context.WithTimeout(live, time.Minute)
			defer cancel()
			_ = p.signal(limited, linuxKill)
			<-limited.Done()
			return
		case s, ok := <-signals:
			if !ok {
				signals = nil
				continue
			}
			_ = p.signal(live, linuxSignal(s))
		case size, ok := <-resize:
			if !ok {
				resize = nil
				continue
			}
			_ = p.resize(live, size.Rows, size.Columns)
		}
	}
}

// A sink never fails. When its writer does, as under `| head`, it calls broken and discards the rest.
type sink struct {
	to     io.Writer
	broken func()
}

func (s *sink) Write(p []byte) (int, error) {
	if s.to != nil {
		if _, err := s.to.Write(p); err != nil {
			s.to = nil
			s.broken()
		}
	}
	return len(p), nil
}
