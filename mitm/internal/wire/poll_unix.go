//go:build unix

package wire

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
)

// poller returns a Read for c that fails with errWouldBlock rather than wait.
func poller(c net.Conn) func([]byte) (int, error) {
	sc, ok := c.(syscall.Conn)
	if !ok {
		return nil
	}
	raw, err := sc.SyscallConn()
	if err != nil {
		return nil
	}
	var call struct {
		p   []byte
		n   int
		err error
	}
	read := func(fd uintptr) bool {
		call.n, call.err = syscall.Read(int(fd), call.p)
		return true
	}
	return func(p []byte) (int, error) {
		call.p = p
		err := raw.Read(read)
		call.p = nil
		switch {
		case err != nil:
			return 0, err
		case errors.Is(call.err, syscall.EAGAIN), errors.Is(call.err, syscall.EINTR):
			return 0, errWouldBlock
		case call.err != nil:
			return 0, os.NewSyscallError("read", call.err)
		case call.n == 0:
			return 0, io.EOF
		}
		return call.n, nil
	}
}
