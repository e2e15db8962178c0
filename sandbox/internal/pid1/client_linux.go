package pid1

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Name is the first argument of the process, by which it knows to run [Main].
const Name = "outlatch-init"

var errEnded = errors.New("the sandbox has ended")

// A Process is the parent's handle on a sandbox's first process.
type Process struct {
	process *os.Process
	control *net.UnixConn
	ended   chan struct{}
}

// Start makes the namespaces and their first process.
//
// The new user namespace maps every user to itself. Files therefore look as
// they do outside, while no capability counts in the host's namespaces.
func Start() (*Process, error) {
	attr := &syscall.SysProcAttr{
		Cloneflags:                 unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC,
		Setsid:                     true,
		GidMappingsEnableSetgroups: CanSetGroups(),
	}
	for c := range uintptr(unix.CAP_SETFCAP + 1) {
		attr.AmbientCaps = append(attr.AmbientCaps, c)
	}
	var err error
	if attr.UidMappings, err = identity("/proc/self/uid_map"); err != nil {
		return nil, err
	}
	if attr.GidMappings, err = identity("/proc/self/gid_map"); err != nil {
		return nil, err
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	ours, theirs, err := socketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	control, err := controlConn(ours)
	if err != nil {
		return nil, err
	}
	process, err := os.StartProcess("/proc/self/exe", []string{Name}, &os.ProcAttr{
		Env:   []string{},
		Files: []*os.File{null, null, null, controlFD: theirs},
		Sys:   attr,
	})
	if err != nil {
		control.Close()
		return nil, err
	}
	p := &Process{process: process, control: control, ended: make(chan struct{})}
	go func() {
		_, _ = process.Wait()
		close(p.ended)
	}()
	return p, nil
}

// CanSetGroups reports whether the caller's user namespace lets a process
// change its supplementary groups.
func CanSetGroups() bool {
	setting, _ := os.ReadFile("/proc/self/setgroups")
	return strings.HasPrefix(string(setting), "allow")
}

// identity maps to itself every ID that exists in the caller's user namespace.
func identity(file string) (ids []syscall.SysProcIDMap, err error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("this kernel has no user namespaces, or /proc is not mounted: %w", err)
	}
	for line := range strings.Lines(string(text)) {
		var first, outside, count uint64
		if _, err := fmt.Sscan(line, &first, &outside, &count); err != nil {
			return nil, fmt.Errorf("reading %s: %w", file, err)
		}
		const maxInt = uint64(^uint(0) >> 1)
		ids = append(ids, syscall.SysProcIDMap{ContainerID: int(first), HostID: int(first), Size: int(min(count, maxInt))})
	}
	return ids, nil
}

// PID returns the process's ID outside the sandbox.
func (p *Process) PID() int { return p.process.Pid }

// Root returns a path by which the caller reaches the sandbox's file system.
func (p *Process) Root() string { return fmt.Sprintf("/proc/%d/root", p.PID()) }

// Arrange makes the sandbox's mounts. It comes once, before any command.
func (p *Process) Arrange(layout Layout) error {
	call, err := p.call(request{Arrange: &layout})
	if err != nil {
		return err
	}
	_, err = call.Wait()
	return err
}

// Run starts a program on copies of the three files. If it cannot, the status
// is the one a shell would give.
func (p *Process) Run(program Program, stdio [3]*os.File) (call *Call, status int, err error) {
	if call, err = p.call(request{Run: &program}, stdio[:]...); err != nil {
		return nil, 125, err
	}
	if status, err = call.next(); err != nil {
		call.channel.Close()
		return nil, status, err
	}
	return call, 0, nil
}

// End asks everything in the sandbox to terminate, kills what is left after
// grace, and returns when all is gone.
func (p *Process) End(grace time.Duration) {
	if grace > 0 {
		kill := time.AfterFunc(grace, func() { _ = p.process.Kill() })
		defer kill.Stop()
		if call, err := p.call(request{Terminate: grace}); err == nil {
			_, _ = call.Wait()
		}
	}
	_ = p.process.Kill()
	<-p.ended
	p.control.Close()
}

// A Call is a request in progress.
type Call struct{ channel *channel }

func (p *Process) call(req request, files ...*os.File) (*Call, error) {
	ours, theirs, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	ch, err := newChannel(ours)
	if err != nil {
		theirs.Close()
		return nil, err
	}
	err = sendFiles(p.control, append([]*os.File{theirs}, files...)...)
	theirs.Close()
	if err == nil {
		err = ch.Encode(req)
	}
	if err != nil {
		ch.Close()
		return nil, errEnded
	}
	return &Call{ch}, nil
}

// Signal sends sig to the program, or to its whole process group.
func (c *Call) Signal(sig syscall.Signal, group bool) {
	_ = c.channel.Encode(delivery{sig, group}) // fails once the program has ended
}

// Wait returns the program's exit status.
func (c *Call) Wait() (int, error) {
	defer c.channel.Close()
	return c.next()
}

func (c *Call) next() (int, error) {
	var r reply
	if err := c.channel.Decode(&r); err != nil {
		return 125, errEnded
	}
	if r.Failure != "" {
		return r.Status, errors.New(r.Failure)
	}
	return r.Status, nil
}
