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

// pidMark starts the line by which the helper gives its process id.
const pidMark = "outlatch-pid "

// A greeting takes that line out of a command's output. Without one, text is
// the reason why the command did not start.
type greeting struct {
	rest io.Writer
	text []byte
	pid  int
	done chan struct{}
	// started may be nil.
	started func()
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
	if g.started != nil {
		g.started()
	}
	_, err := g.rest.Write(slices.Concat(echo, rest))
	return len(p), err
}

// A process is a started container or exec.
type process struct {
	stream *docker.Stream
	signal func(ctx context.Context, pid, signal int) error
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
	g := &greeting{rest: cmp.Or[io.Writer](cmd.Stdout, io.Discard), done: make(chan struct{}), started: cmd.Started}
	signal := func(ctx context.Context, number int) {
		select {
		case <-ctx.Done():
		case <-g.done:
			_ = p.signal(ctx, g.pid, number)
		}
	}
	group.Go(func() {
		steer(ctx, live, cmd, signal, p.resize)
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
	broken := func() { group.Go(func() { signal(live, linuxPipe) }) }
	// Input that was never read makes the engine's close a reset, so only the status tells of a failure.
	_ = p.stream.Drain(&sink{g, broken}, &sink{cmd.Stderr, broken})
	status, err := p.wait(live)
	switch {
	case err != nil:
		return 0, cmp.Or(ctx.Err(), fmt.Errorf("lost the container: %w", err))
	case g.pid != 0 || status > 128:
		return status, nil
	case status != 126 && status != 127:
		status = 125
	}
	return 0, &StartError{status, cmp.Or(strings.TrimSpace(string(g.text)), "the command did not start")}
}

// steer passes on signals and sizes until live ends, or a while after ctx does.
func steer(ctx, live context.Context, cmd Command, signal func(context.Context, int), setSize func(context.Context, uint16, uint16) error) {
	var resize <-chan Size
	if t := cmd.Terminal; t != nil {
		resize = t.Resize
		_ = setSize(live, cmp.Or(t.Size.Rows, 24), cmp.Or(t.Size.Columns, 80))
	}
	for signals := cmd.Signals; ; {
		select {
		case <-live.Done():
			return
		case <-ctx.Done():
			limited, cancel := context.WithTimeout(live, time.Minute)
			defer cancel()
			signal(limited, linuxKill)
			<-limited.Done()
			return
		case s, ok := <-signals:
			if !ok {
				signals = nil
				continue
			}
			signal(live, linuxSignal(s))
		case size, ok := <-resize:
			if !ok {
				resize = nil
				continue
			}
			_ = setSize(live, size.Rows, size.Columns)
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
