package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/outlatch/outlatch/cmd/internal/running"
	"github.com/outlatch/outlatch/gateway"
	"github.com/outlatch/outlatch/sandbox"
)

// defaultGrace is how long a sandbox that is stopped has to end by itself.
const defaultGrace = 10 * time.Second

// A supervisor sees one sandbox through from start to clean-up.
type supervisor struct {
	*app
	*runOptions
	claim   *running.Claim
	signals <-chan os.Signal
}

func (a *app) supervise(ctx context.Context, o *runOptions) (err error) {
	signals, stopSignals := sandbox.Signals()
	defer stopSignals()
	// A reader of our messages that has gone must not cost the clean-up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	r, others, err := listSandboxes()
	if err != nil {
		return err
	}
	claim, err := claimName(r, o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, claim.Release()) }()
	o.spec.Name = claim.Entry().Name
	o.gateway.Name = o.spec.Name
	s := &supervisor{app: a, runOptions: o, claim: claim, signals: signals}

	summary := newSummary(ctx, o.gateway.DataDir)
	hidden := []string{filepath.Dir(string(r))}
	for _, other := range others {
		hidden = append(hidden, other.Data)
	}
	b, err := s.start(ctx, hidden)
	if err != nil {
		return err
	}
	status, err := s.attend(ctx, b)
	if _, neverRan := errors.AsType[*sandbox.StartError](err); !neverRan && !o.quiet {
		if err := summary.print(ctx, a.stderr, a.recordsHint(o.gateway.DataDir)); err != nil {
			a.log.Warn("no summary: " + err.Error())
		}
	}
	return passStatus(status, err)
}

var unfitForName = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)

// claimName takes the name that was given, or the first free one after the workspace's.
func claimName(r running.Registry, o *runOptions) (*running.Claim, error) {
	e := running.Entry{
		Name: o.spec.Name, Image: o.container.image, Workspace: o.spec.Workspace,
		Data: o.gateway.DataDir, Command: append([]string{}, o.args...), Detached: o.detach,
	}
	// Whoever called sudo may command, without it, only a sandbox that runs as them.
	guest := 0
	if os.Geteuid() == 0 && o.spec.User == "" && len(o.spec.Capabilities) == 0 && !o.inContainer() {
		guest, _ = strconv.Atoi(os.Getenv("SUDO_UID"))
	}
	if e.Name != "" {
		claim, err := r.Claim(e, guest)
		if errors.Is(err, running.ErrTaken) {
			err = fmt.Errorf("sandbox %[1]s is running already; use it with `outlatch exec --name %[1]s`, or end it with `outlatch stop %[1]s`", e.Name)
		}
		return claim, err
	}
	base := strings.Trim(unfitForName.ReplaceAllString(filepath.Base(e.Workspace), "-"), "_.-")
	if base = base[:min(len(base), running.MaxName-8)]; base == "" {
		base = "sandbox"
	}
	e.Name = base
	for n := 2; ; n++ {
		if claim, err := r.Claim(e, guest); !errors.Is(err, running.ErrTaken) {
			return claim, err
		}
		e.Name = fmt.Sprint(base, "-", n)
	}
}

// ends reports whether a signal asks for the end when there is no command to pass it to.
func ends(sig os.Signal) bool {
	return sig == os.Interrupt || sig == syscall.SIGTERM || sig == syscall.SIGHUP || sig == syscall.SIGQUIT
}

func signalStatus(sig os.Signal) int {
	number, _ := sig.(syscall.Signal)
	return 128 + int(number)
}

// start returns a sandbox that is ready, unless a signal comes first.
func (s *supervisor) start(ctx context.Context, hidden []string) (b *box, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		if s.inContainer() {
			b, err = s.startContainer(ctx, s.runOptions, hidden)
		} else {
			b, err = s.startNative(ctx, s.runOptions, hidden)
		}
	}()
	for {
		select {
		case <-done:
			return b, err
		case sig := <-s.signals:
			if !ends(sig) {
				continue
			}
			cancel()
			if <-done; err == nil {
				err = b.close(0)
			}
			return nil, &exitError{status: signalStatus(sig), err: ignoreCancel(ctx, err)}
		}
	}
}

// attend runs the command, serves `exec` and `stop`, and closes the box.
func (s *supervisor) attend(ctx context.Context, b *box) (status int, err error) {
	info, err := s.publish()
	if err != nil {
		return 0, errors.Join(err, b.close(0))
	}
	ready := sync.OnceFunc(func() {
		if err := s.claim.Update(func(e *running.Entry) { e.State, e.Topology = running.Running, info.Topology }); err != nil {
			s.log.Warn("`outlatch exec` may not find this sandbox: " + err.Error())
		}
	})
	cmd, release, err := s.command()
	if err != nil {
		return 0, errors.Join(err, b.close(0))
	}
	defer release()

	var workers sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	stops := make(chan time.Duration, 1)
	workers.Go(func() {
		s.claim.Serve(ctx, b.exec, func(grace time.Duration) {
			select {
			case stops <- grace:
			default:
			}
		})
	})
	idle, ended := s.signals, make(chan struct{})
	if s.detach && len(s.args) == 0 {
		ready()
	}
	if len(s.args) > 0 || !s.detach {
		idle, cmd.Signals, cmd.Started = nil, s.signals, ready
		if !s.inContainer() {
			cmd.Signals = withJobControl(ctx, s.signals)
		}
		workers.Go(func() {
			defer close(ended)
			status, err = b.main.Run(ctx, cmd)
		})
	}

	grace, failure := await(ended, stops, idle, b.failed)
	if closeErr := b.close(grace); failure == nil || errors.Is(closeErr, failure) {
		failure = closeErr
	} else {
		failure = errors.Join(failure, closeErr)
	}
	cancel()
	workers.Wait()
	if errors.Is(err, context.Canceled) {
		status, err = signalStatus(syscall.SIGKILL), nil
	}
	return status, errors.Join(err, failure)
}

// await returns when the sandbox is to end, with the time that its processes get.
func await(ended <-chan struct{}, stops <-chan time.Duration, signals <-chan os.Signal, failed <-chan error) (time.Duration, error) {
	for {
		select {
		case <-ended:
			return 0, nil
		case grace := <-stops:
			return grace, nil
		case err := <-failed:
			return 0, err
		case sig := <-signals:
			if ends(sig) {
				return defaultGrace, nil
			}
		}
	}
}

// publish makes the run the workspace's newest, and says what is in force.
func (s *supervisor) publish() (gateway.Info, error) {
	info, err := gateway.ReadInfo(s.gateway.DataDir)
	if err != nil {
		return info, err
	}
	if !s.quiet {
		confined := "the network is confined, the file system is not"
		if s.inContainer() {
			confined = "it holds against " + info.HoldsAgainst
		}
		s.log.Info(fmt.Sprintf("sandbox %s, %s mode: %s", info.Name, info.Topology, confined))
	}
	if info.Audit {
		s.log.Warn("audit mode: what no rule matches is allowed and marked")
	}
	if info.Console != "" {
		s.log.Info("console: " + info.Console)
	}
	return info, listRun(s.gateway.DataDir, s.spec.Workspace, realDir(""))
}

// command connects the command of `run` to our streams, or to a file in the background.
func (s *supervisor) command() (cmd sandbox.Command, release func(), err error) {
	if !s.detach {
		return s.attach(s.args, s.terminal)
	}
	if len(s.args) == 0 {
		return cmd, func() {}, nil
	}
	output, err := openLog(s.gateway.DataDir, outputLog)
	return sandbox.Command{Args: s.args, Stdout: output, Stderr: output}, func() { output.Close() }, err
}

// recordsHint returns the command that lists a run's records.
func (a *app) recordsHint(dataDir string) string {
	if a.data != "" {
		return "outlatch traffic list --data " + shellQuote(dataDir)
	}
	return "outlatch traffic list"
}
