package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/outlatch/outlatch/cmd/internal/running"
	"github.com/outlatch/outlatch/gateway"
)

// detachedVariable tells `run --detach` that it is the process in the
// background, and holds its data folder.
const detachedVariable = "OUTLATCH_DETACHED_DATA"

// The logs of a detached sandbox, in its data folder.
const (
	supervisorLog = "run.log"
	outputLog     = "output.log"
)

func openLog(dataDir, name string) (*os.File, error) {
	path := filepath.Join(dataDir, name)
	defer running.Adopt(path)
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// launch runs the same command line in the background, shows what it says
// while it starts, and returns once it takes commands.
func (a *app) launch(ctx context.Context, o *runOptions) error {
	dataDir := o.gateway.DataDir
	if _, err := gateway.New(o.gateway); err != nil {
		return err
	}
	r, err := registry()
	if err != nil {
		return err
	}
	if err := gateway.MakeFolder(dataDir); err != nil {
		return fmt.Errorf("cannot use the data folder: %w; choose another with --data", err)
	}
	log, err := openLog(dataDir, supervisorLog)
	if err != nil {
		return fmt.Errorf("cannot use the data folder: %w; choose another with --data", err)
	}
	defer log.Close()
	said, err := os.Open(log.Name())
	if err != nil {
		return err
	}
	defer said.Close()
	if _, err := said.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	child := exec.Command(self, os.Args[1:]...)
	child.Env = append(os.Environ(), detachedVariable+"="+dataDir)
	child.Stdout, child.Stderr, child.SysProcAttr = log, log, inBackground()
	began := time.Now()
	if err := child.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = child.Wait()
	}()

	defer io.Copy(a.stderr, said) //nolint:errcheck // only a message is lost
	for interrupted := ctx.Done(); ; {
		select {
		case <-exited:
			return passStatus(child.ProcessState.ExitCode(), nil)
		case <-interrupted:
			if interrupted = nil; child.Process.Signal(syscall.SIGTERM) != nil {
				_ = child.Process.Kill()
			}
		case <-time.After(10 * time.Millisecond):
		}
		entries, _ := r.List()
		_, _ = io.Copy(a.stderr, said)
		for _, e := range sandboxes(entries).withData(dataDir) {
			if e.State == running.Running && e.Started.After(began) && ctx.Err() == nil {
				if len(o.args) > 0 && !o.quiet {
					a.log.Info("the command's output goes to " + filepath.Join(dataDir, outputLog))
				}
				_, err := fmt.Fprintln(a.stdout, e.Name)
				return err
			}
		}
	}
}
