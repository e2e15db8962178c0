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
// writers. A file is handed over as it is, unless it is a terminal; anything
// else gets a pipe.
type streams struct {
	user  *account
	child [3]*os.File

	theirs   []*os.File // ours to close once the command has its copies
	input    *os.File
	outputs  []*os.File
	terminal *os.File // the master side
	slave    *os.File
	shield   *shield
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
		err = st.attachTerminal(s.init.Root(), cmd)
	} else {
		err = st.shieldTerminal(s.init.Root(), cmd)
	}
	if err != nil {
		return nil, fmt.Errorf("making a terminal in the sandbox: %w", err)
	}
	if st.child[0] == nil {
		if st.child[0], err = st.reader(cmd.Stdin); err != nil {
			return nil, err
		}
	}
	for i, to := range []io.Writer{1: cmd.Stdout, 2: cmd.Stderr} {
		if st.child[i] == nil {
			if st.child[i], err = st.writer(to); err != nil {
				return nil, err
			}
		}
	}
	return st, nil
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
	if from == nil {
		null, err := os.Open(os.DevNull)
		st.theirs = append(st.theirs, null)
		return null, err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	st.input = w
	go func() {
		defer w.Close()
		_, _ = io.Copy(w, from) // a command need not read all of its input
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
		_, err := io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from})
		lingering := errors.Is(err, os.ErrDeadlineExceeded)
		if lingering {
			drain(to, from)
		}
		st.copying.Done()
		if from == st.terminal && (lingering || errors.Is(err, unix.EIO)) {
			return // closing it before the command has ended would hang that up
		}
		defer from.Close()
		if lingering {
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
	if st.shield != nil {
		st.shield.stop()
	}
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
