package sandbox

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/outlatch/outlatch/sandbox/internal/pid1"
)

// relayVariable tells a re-executed process which descriptor its signals come on.
const relayVariable = "OUTLATCH_SIGNAL_FD"

// relay is set in a re-executed process. Each byte on it is a signal's number.
var relay *os.File

func initProcess() {
	initContainerHelper()
	if os.Args[0] == pid1.Name {
		if err := pid1.Main(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
	if fd, err := strconv.Atoi(os.Getenv(relayVariable)); err == nil {
		os.Unsetenv(relayVariable)
		unix.CloseOnExec(fd)
		relay = os.NewFile(uintptr(fd), "signals")
		_ = os.WriteFile("/proc/self/comm", []byte("outlatch"), 0) // for ps alone
	}
}

// Reexecuted reports whether [Reexec] started this process.
func Reexecuted() bool { return relay != nil }

// Reexec runs this program again, with the same arguments and as the same user,
// in a user namespace where it may make sandboxes. It returns that process's
// exit status. The process does not outlive the caller, and must take its
// signals from [Signals].
func Reexec(network Network) (status int, err error) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_NONBLOCK); err != nil {
		return 0, os.NewSyscallError("pipe", err)
	}
	unix.CloseOnExec(pipe[1])
	defer unix.Close(pipe[0])
	defer unix.Close(pipe[1])
	signals, stop := Signals()
	defer stop()

	attr := &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}},
		AmbientCaps: []uintptr{
			unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_NET_BIND_SERVICE,
			unix.CAP_SETUID, unix.CAP_SETGID, unix.CAP_SETFCAP,
		},
		Pdeathsig: unix.SIGKILL,
	}
	if network == EmptyNetwork {
		attr.Cloneflags |= unix.CLONE_NEWNET
	}
	// The parent whose death counts is the thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	child, err := os.StartProcess("/proc/self/exe", os.Args, &os.ProcAttr{
		Env:   append(os.Environ(), fmt.Sprint(relayVariable, "=", pipe[0])),
		Files: []*os.File{os.Stdin, os.Stdout, os.Stderr},
		Sys:   attr,
	})
	if err != nil {
		return 0, explainNamespaces(err)
	}
	var state *os.ProcessState
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		state, err = child.Wait()
	}()
	for {
		select {
		case sig := <-signals:
			_, _ = unix.Write(pipe[1], []byte{byte(sig.(syscall.Signal))})
		case <-ended:
			if err != nil {
				return 0, err
			}
			return pid1.ShellStatus(state.Sys().(syscall.WaitStatus)), nil
		}
	}
}

// Signals returns the signals that a command is to get in this process's place.
//
// After [Reexec] they are those that the original process got, and SIGTERM. A
// terminal signals both processes, and a command must not see one Ctrl-C as two.
func Signals() (signals <-chan os.Signal, stop func()) {
	caught := make(chan os.Signal, 16)
	signal.Notify(caught, unix.SIGINT, unix.SIGTERM, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGWINCH)
	if !signal.Ignored(unix.SIGHUP) { // as under nohup
		signal.Notify(caught, unix.SIGHUP)
	}
	if relay == nil {
		return caught, func() { signal.Stop(caught) }
	}
	relayed := make(chan os.Signal, 16)
	signal.Notify(relayed, unix.SIGTERM)
	go func() {
		for number := make([]byte, 1); ; {
			if _, err := relay.Read(number); err != nil {
				return
			}
			relayed <- syscall.Signal(number[0])
		}
	}()
	return relayed, func() {
		signal.Stop(caught)
		signal.Stop(relayed)
		relay.Close()
	}
}
