package running

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
)

func listen(path string) (net.Listener, error) {
	short, done := shorten(path)
	defer done()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: short})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func dial(path string) (net.Conn, error) {
	short, done := shorten(path)
	defer done()
	return net.Dial("unix", short)
}

// shorten gets round the limit of about 100 bytes on a socket's path.
func shorten(path string) (short string, done func()) {
	if len(path) > 100 && runtime.GOOS == "linux" {
		if dir, err := os.Open(filepath.Dir(path)); err == nil {
			return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)), func() { dir.Close() }
		}
	}
	return path, func() {}
}
