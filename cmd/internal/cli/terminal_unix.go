//go:build unix

package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// inForeground reports whether reading a terminal would not stop this process.
func inForeground(terminal *os.File) bool {
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err != nil || group == syscall.Getpgrp()
}

// watchSize delivers whenever the terminal's size may have changed.
func watchSize() (resized <-chan os.Signal, stop func()) {
	c := make(chan os.Signal, 1)
	signal.Notify(c, unix.SIGWINCH)
	return c, func() { signal.Stop(c) }
}

// inBackground starts a process that outlives the terminal.
func inBackground() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

// withJobControl adds to signals what suspends and resumes a command together
// with this process. The command is in another session, where Ctrl-Z does not reach.
func withJobControl(ctx context.Context, signals <-chan os.Signal) <-chan os.Signal {
	jobs, merged := make(chan os.Signal, 2), make(chan os.Signal)
	signal.Notify(jobs, unix.SIGTSTP, unix.SIGCONT)
	pass := func(sig os.Signal) {
		select {
		case merged <- sig:
		case <-ctx.Done():
		}
	}
	go func() {
		defer signal.Stop(jobs)
		for {
			select {
			case sig := <-signals:
				pass(sig)
			case sig := <-jobs:
				if sig == unix.SIGCONT {
					pass(sig)
					continue
				}
				// That the second is taken shows that the first has been sent.
				pass(unix.SIGSTOP)
				pass(unix.SIGSTOP)
				_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
			case <-ctx.Done():
				return
			}
		}
	}()
	return merged
}
