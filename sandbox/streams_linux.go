package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// streams connect a command's three descriptors to a [Command]'s reader and
// writers. A file is handed over as it is; anything else gets a pipe.
type streams struct {
	user  *account
	child [3]*os.File

	theirs   []*os.File // ours to close once the command has its copies
	input    *os.File
	outputs  []*os.File
	terminal *os.File
	copying  sync.WaitGroup
}

func (s *Sandbox) openStreams(cmd Command) (_ *streams, err error) {
	st := &streams{user: s.user}
	defer func() {
		if err != nil {
			st.handedOver()
			st.finish()
		}
	}()
	if cmd.Terminal != nil {
		if err := st.openTerminal(s.init.Root(), cmd); err != nil {
			return nil, fmt.Errorf("making a terminal in the sandbox: %w", err)
		}
		if cmd.Stderr == nil {
			return st, nil
		}
	} else {
		if st.child[0], err = st.reader(cmd.Stdin); err != nil {
			return nil, err
		}
		if st.child[1], err = st.writer(cmd.Stdout); err != nil {
			return nil, err
		}
	}
	st.child[2], err = st.writer(cmd.Stderr)
	return st, err
}

func (st *streams) openTerminal(root string, cmd Command) error {
	master, err := os.OpenFile(root+"/dev/pts/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	st.terminal = master
	err = control(master, func(fd int) error {
		if err := unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0); err != nil {
			return err
		}
		peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
		if errno != 0 {
			return errno
		}
		slave := st.give(os.NewFile(peer, "terminal"))
		st.child = [3]*os.File{slave, slave, slave}
		modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		if err != nil {
			return err
		}
		modes.Iflag |= unix.IUTF8
		return unix.IoctlSetTermios(fd, unix.TCSETS, modes)
	})
	if err != nil {
		return err
	}
	st.resize(cmd.Terminal.Size)
	if cmd.Stdin != nil {
		go io.Copy(master, cmd.Stdin) //nolint:errcheck // ends with the terminal
	}
	if cmd.Stdout == nil {
		cmd.Stdout = io.Discard
	}
	st.copyOut(cmd.Stdout, master)
	return nil
}

func (st *streams) resize(size Size) {
	_ = control(st.terminal, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Columns})
	})
}

// give marks a new file as the command's, which can then reopen it as /dev/stdout.
func (st *streams) give(file *os.File) *os.File {
	if st.user.other {
		_ = file.Chown(st.user.uid, st.user.gid)
	}
	st.theirs = append(st.theirs, file)
	return file
}

func (st *streams) reader(from io.Reader) (*os.File, error) {
	if file, ok := from.(*os.File); ok {
		return file, nil
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	st.input = w
	go func() {
		defer w.Close()
		if from != nil {
			_, _ = io.Copy(w, from) // a command need not read all of its input
		}
	}()
	return st.give(r), nil
}

func (st *streams) writer(to io.Writer) (*os.File, error) {
	if file, ok := to.(*os.File); ok {
		return file, nil
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	if to == nil {
		to = io.Discard
	}
	st.copyOut(to, r)
	return st.give(w), nil
}

func (st *streams) copyOut(to io.Writer, from *os.File) {
	st.outputs = append(st.outputs, from)
	st.copying.Add(1)
	go func() {
		defer from.Close()
		_, err := io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from})
		lingering := errors.Is(err, os.ErrDeadlineExceeded)
		if lingering {
			drain(to, from)
		}
		st.copying.Done()
		if lingering && from != st.terminal {
			// Something in the background has the pipe, and must not die of its closing.
			_ = from.SetReadDeadline(time.Time{})
			_, _ = io.Copy(io.Discard, from)
		}
	}()
}

// drain copies what from holds already, which a slow writer may have left there.
func drain(to io.Writer, from *os.File) {
	const largestPipe = 1 << 20
	_ = control(from, func(fd int) error {
		buf := make([]byte, 32<<10)
		for total := 0; total < largestPipe; {
			n, err := unix.Read(fd, buf)
			if n <= 0 {
				return err
			}
			if _, err := to.Write(buf[:n]); err != nil {
				return err
			}
			total += n
		}
		return nil
	})
}

func (st *streams) handedOver() {
	for _, file := range st.theirs {
		file.Close()
	}
}

// finish delivers all that the command wrote. It waits only briefly for what
// the command left running.
func (st *streams) finish() {
	for _, output := range st.outputs {
		_ = output.SetReadDeadline(time.Now().Add(250 * time.Millisecond))
	}
	st.copying.Wait()
	for _, file := range []*os.File{st.input, st.terminal} {
		if file != nil {
			file.Close()
		}
	}
}

// control runs f on a file's descriptor, which unlike Fd leaves it non-blocking.
func control(file *os.File, f func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var failed error
	return errors.Join(raw.Control(func(fd uintptr) { failed = f(int(fd)) }), failed)
}
