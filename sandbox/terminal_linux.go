package sandbox

import (
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A command never holds the user's terminal. With it, the command could type
// into the user's shell, or read what the user types there.

// openTerminal makes a terminal among the sandbox's own.
func (st *streams) openTerminal(root string, size Size, adjust func(*unix.Termios)) (err error) {
	if st.terminal, err = os.OpenFile(root+"/dev/pts/ptmx", os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		return err
	}
	st.resize(size)
	return control(st.terminal, func(fd int) error {
		if err := unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0); err != nil {
			return err
		}
		peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
		if errno != 0 {
			return errno
		}
		st.slave = st.give(os.NewFile(peer, "terminal"))
		return changeModes(fd, adjust)
	})
}

func changeModes(fd int, change func(*unix.Termios)) error {
	modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return err
	}
	change(modes)
	return unix.IoctlSetTermios(fd, unix.TCSETS, modes)
}

// modes returns nil unless stream is a terminal.
func modes(stream any) (t *unix.Termios) {
	if file, ok := stream.(*os.File); ok {
		if control(file, func(fd int) (err error) { t, err = unix.IoctlGetTermios(fd, unix.TCGETS); return err }) == nil {
			return t
		}
	}
	return nil
}

func (st *streams) resize(size Size) {
	_ = control(st.terminal, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Columns})
	})
}

// attachTerminal serves a command that asked for a [Terminal].
func (st *streams) attachTerminal(root string, cmd Command) error {
	if err := st.openTerminal(root, cmd.Terminal.Size, func(t *unix.Termios) { t.Iflag |= unix.IUTF8 }); err != nil {
		return err
	}
	st.child[0], st.child[1] = st.slave, st.slave
	if cmd.Stderr == nil || modes(cmd.Stderr) != nil {
		st.child[2] = st.slave
	}
	if cmd.Stdin != nil {
		go io.Copy(st.terminal, cmd.Stdin) //nolint:errcheck // ends with the terminal
	}
	if cmd.Stdout == nil {
		cmd.Stdout = io.Discard
	}
	st.copyOut(cmd.Stdout, st.terminal)
	return nil
}

// shieldTerminal serves a command that shares the user's terminal, as a part of
// a pipeline or in the background. The user's terminal goes on echoing and
// editing lines, and the stand-in passes everything through.
func (st *streams) shieldTerminal(root string, cmd Command) error {
	var screen *os.File
	var shared []int
	for i, stream := range []any{cmd.Stdin, cmd.Stdout, cmd.Stderr} {
		if modes(stream) != nil {
			screen, shared = stream.(*os.File), append(shared, i)
		}
	}
	if screen == nil {
		return nil
	}
	size := new(unix.Winsize)
	_ = control(screen, func(fd int) (err error) { size, err = unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ); return err })
	err := st.openTerminal(root, Size{Rows: size.Row, Columns: size.Col}, func(t *unix.Termios) {
		t.Oflag &^= unix.OPOST
		t.Lflag |= unix.EXTPROC
	})
	if err != nil {
		return err
	}
	for _, i := range shared {
		st.child[i] = st.slave
	}
	st.copyOut(screen, st.terminal)
	st.shield = &shield{keyboard: screen, standIn: st.terminal, stopping: make(chan struct{}), stopped: make(chan struct{})}
	if shared[0] == 0 {
		st.shield.keyboard, st.shield.isInput = cmd.Stdin.(*os.File), true
	}
	go st.shield.relay()
	return nil
}

// A shield passes on the lines that the user types for the command.
type shield struct {
	keyboard, standIn *os.File
	// isInput is set if the keyboard is the command's standard input. If not,
	// it is read only for a password.
	isInput           bool
	stopping, stopped chan struct{}
}

func (s *shield) relay() {
	defer close(s.stopped)
	const tick = 20 * time.Millisecond
	silenced := false
	silence := func(on bool) {
		if on != silenced {
			silenced = on
			_ = control(s.keyboard, func(fd int) error {
				return changeModes(fd, func(t *unix.Termios) {
					if t.Lflag |= unix.ECHO; on {
						t.Lflag &^= unix.ECHO
					}
				})
			})
		}
	}
	defer silence(false)
	for line := make([]byte, 4096); ; {
		select {
		case <-s.stopping:
			return
		case <-time.After(tick):
		}
		if !s.oursToRead() {
			continue
		}
		wanted := modes(s.standIn)
		silence(wanted != nil && wanted.Lflag&unix.ECHO == 0)
		for (s.isInput || silenced) && s.hasLine() {
			n, err := s.keyboard.Read(line)
			if err == io.EOF && wanted != nil {
				n, line[0] = 1, wanted.Cc[unix.VEOF]
			}
			if _, failed := s.standIn.Write(line[:n]); err != nil || failed != nil {
				break
			}
		}
	}
}

// oursToRead is false in the background, and while a program such as a pager,
// later in the pipeline, has taken the terminal out of line mode.
func (s *shield) oursToRead() bool {
	group := unix.Getpgrp()
	_ = control(s.keyboard, func(fd int) error {
		if foreground, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP); err == nil {
			group = int(foreground)
		}
		return nil
	})
	t := modes(s.keyboard)
	return group == unix.Getpgrp() && t != nil && t.Lflag&unix.ICANON != 0
}

func (s *shield) hasLine() (ready bool) {
	_ = control(s.keyboard, func(fd int) error {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		ready = n > 0
		return err
	})
	return ready
}

func (s *shield) stop() {
	close(s.stopping)
	_ = s.standIn.SetWriteDeadline(time.Now())
	<-s.stopped
}
