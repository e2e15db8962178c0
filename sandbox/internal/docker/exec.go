package docker

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"
)

// detachKeys is a sequence that nobody types. Detaching cannot be turned off,
// and the default one holds back the Ctrl-P that shells and editors use.
const detachKeys = "ctrl-^,ctrl-_,ctrl-^,ctrl-_,ctrl-^"

// A Stream is the stdio of a container or an exec.
type Stream struct {
	hijacked types.HijackedResponse
	terminal bool
}

// Write writes to the process's input.
func (s *Stream) Write(p []byte) (int, error) { return s.hijacked.Conn.Write(p) }

// CloseWrite ends the process's input.
func (s *Stream) CloseWrite() error { return s.hijacked.CloseWrite() }

// Close drops the connection.
func (s *Stream) Close() error { return s.hijacked.Conn.Close() }

// Drain copies the output until it ends. A terminal has only stdout.
func (s *Stream) Drain(stdout, stderr io.Writer) (err error) {
	if s.terminal {
		_, err = io.Copy(stdout, s.hijacked.Reader)
	} else {
		_, err = stdcopy.StdCopy(stdout, stderr, s.hijacked.Reader)
	}
	return err
}

// ExecConfig describes one more process in a running container.
type ExecConfig struct {
	Args, Env []string
	User, Dir string
	Terminal  bool
}

// An Exec is such a process.
type Exec struct {
	*Stream
	id     string
	engine *Engine
}

// Exec starts a process in the container.
func (c *Container) Exec(ctx context.Context, config ExecConfig) (*Exec, error) {
	created, err := c.engine.api.ContainerExecCreate(ctx, c.ID, container.ExecOptions{
		Cmd: config.Args, Env: config.Env, User: config.User, WorkingDir: config.Dir, Tty: config.Terminal,
		AttachStdin: true, AttachStdout: true, AttachStderr: true, DetachKeys: detachKeys,
	})
	if err != nil {
		return nil, err
	}
	hijacked, err := c.engine.api.ContainerExecAttach(ctx, created.ID, container.ExecAttachOptions{Tty: config.Terminal})
	if err != nil {
		return nil, err
	}
	return &Exec{&Stream{hijacked, config.Terminal}, created.ID, c.engine}, nil
}

// Resize sets the size of the process's terminal.
func (x *Exec) Resize(ctx context.Context, rows, columns uint16) error {
	return x.engine.api.ContainerExecResize(ctx, x.id, container.ResizeOptions{Height: uint(rows), Width: uint(columns)})
}

// startLimit is how long an exec may be neither running nor finished.
const startLimit = 2 * time.Minute

// Wait returns the exit status. Call it after Drain.
//
// An exec that has yet to start is not running and has a null status, which
// the client's own type turns into 0, so the reply is decoded here.
func (x *Exec) Wait(ctx context.Context) (int, error) {
	deadline := time.Now().Add(startLimit)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		var state struct {
			Running  bool
			ExitCode *int
		}
		switch err := x.engine.get(ctx, "/v"+x.engine.api.ClientVersion()+"/exec/"+x.id+"/json", &state); {
		case err != nil:
			return 0, fmt.Errorf("asking the engine for the exit status: %w", err)
		case state.Running:
			deadline = time.Now().Add(startLimit)
		case state.ExitCode != nil:
			return *state.ExitCode, nil
		case time.Now().After(deadline):
			return 0, fmt.Errorf("the engine did not start the command in %v", startLimit)
		}
		if err := sleep(ctx, pause); err != nil {
			return 0, err
		}
	}
}
